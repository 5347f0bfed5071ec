package drawing

import (
	"fmt"
	"slices"
)

// Sizes, in the drawing's units, which are about pixels.
const (
	fullWidth    = 1200
	margin       = 14
	padding      = 8
	gap          = 3 // between boxes
	captionSpace = 24
	dot          = 8  // an adapter with no label
	boxHeight    = 20 // a node with one
	widestCell   = 170
	labelledCell = 64 // the narrowest that is worth a label
	deepestStack = 12 // of dots under a switch
	mostLabelled = 8  // adapters under a switch
)

type box struct{ X, Y, W, H int }

// card is a frame round some tiers of switches, each with its adapters below it.
type card struct {
	box
	Caption string
	tiers   [][]*node // from the top down
}

// layout gives every node a box that can be seen and pointed at. In one row, thousands
// of hosts would be specks, so each pod of a large fabric gets a card, and the cards wrap.
type layout struct {
	cards  []*card
	height int
	// wrapped says that links from one card to another would cross the cards between them.
	wrapped bool
}

func (m *model) layOut() *layout {
	l := &layout{}
	top := m.assignTiers()
	all := slices.DeleteFunc(slices.Clone(m.nodes), func(n *node) bool { return n.parent != nil })
	sortByName(all)
	inTiers := func(low, high int) []*node {
		return slices.DeleteFunc(slices.Clone(all), func(n *node) bool { return n.tier < low || n.tier > high })
	}
	// The top tier may be only some leaves that have no hosts, in which case the pods lie lower.
	for core := top; core >= 3 && l.cards == nil; core-- {
		if pods := m.pods(core); len(pods) > 1 {
			l.addRows([]*card{newCard("Core", inTiers(core, top))})
			var cards []*card
			for _, pod := range pods {
				cards = append(cards, newCard(podTitle(pod), pod))
			}
			if l.wrapped = cardsPerRow(cards) < len(cards); !l.wrapped {
				l.height += fullWidth / 10 // for the links to the core
			}
			l.addRows(cards)
		}
	}
	if l.cards == nil && top > 0 {
		l.addRows([]*card{newCard("Subnet", inTiers(1, top))})
	}
	if loose := inTiers(0, 0); len(loose) > 0 {
		l.addRows([]*card{newCard("With no switch", loose)})
	}
	return l
}

// podTitle says how the names of a pod's leaves start, if that is short.
func podTitle(pod []*node) string {
	const longest = 12
	leaves := slices.DeleteFunc(slices.Clone(pod), func(n *node) bool { return n.tier > 1 })
	if start := sharedStart(leaves); start != "" && len(start) <= longest {
		return "Pod of " + start + "*"
	}
	return "Pod"
}

func newCard(title string, nodes []*node) *card {
	c, adapters := &card{Caption: title}, 0
	for _, n := range nodes {
		for len(c.tiers) <= n.tier {
			c.tiers = append(c.tiers, nil)
		}
		c.tiers[n.tier], adapters = append(c.tiers[n.tier], n), adapters+len(n.hosts)
		sortByName(n.hosts)
	}
	c.tiers = slices.DeleteFunc(c.tiers, func(tier []*node) bool { return tier == nil })
	slices.Reverse(c.tiers)
	if adapters > len(nodes) {
		c.Caption += fmt.Sprintf(" · %d adapters", adapters)
	} else if len(nodes) > 1 && nodes[0].isSwitch() {
		c.Caption += fmt.Sprintf(" · %d switches", len(nodes))
	}
	return c
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

func mostHosts(tier []*node) (most int) {
	for _, n := range tier {
		most = max(most, len(n.hosts))
	}
	return most
}

// leastCell returns the narrowest column that holds any switch of a tier with its adapters.
func leastCell(tier []*node) int {
	return max(ceilDiv(mostHosts(tier), deepestStack), 1)*(dot+gap) + gap + 1
}

// evenly returns how many of n things go in a row, if the rows are to be few and alike.
func evenly(n, mostInRow int) int { return ceilDiv(n, ceilDiv(n, max(mostInRow, 1))) }

func cardsPerRow(cards []*card) int {
	least := widestCell // for the caption
	for _, c := range cards {
		for _, tier := range c.tiers {
			least = max(least, len(tier)*leastCell(tier)+2*padding)
		}
	}
	return evenly(len(cards), fullWidth/(least+gap))
}

// addRows gives the cards one width, as many to a row as fit.
func (l *layout) addRows(cards []*card) {
	perRow := cardsPerRow(cards)
	pitch := (fullWidth + gap) / perRow
	for row := range slices.Chunk(cards, perRow) {
		height := 0
		for i, c := range row {
			c.box = box{X: i * pitch, Y: l.height, W: pitch - gap}
			c.place(len(l.cards))
			l.cards, height = append(l.cards, c), max(height, c.H)
		}
		for _, c := range row {
			c.H = height
		}
		l.height += height + gap
	}
}

// place sets out the tiers, and so finds the card's height.
func (c *card) place(number int) {
	y, inner := c.Y+captionSpace, c.W-2*padding
	for i, tier := range c.tiers {
		if i > 0 {
			y += max(c.W/4-24, 24) // for the links
		}
		perRow := evenly(len(tier), inner/leastCell(tier))
		cell := min(inner/perRow, max(widestCell*min(max(mostHosts(tier), 1), 4), 2*leastCell(tier)))
		labelHosts := cell-gap >= labelledCell && mostHosts(tier) <= mostLabelled && i == len(c.tiers)-1
		for row := range slices.Chunk(tier, perRow) {
			x, bottom := c.X+(c.W-len(row)*cell+gap)/2, y
			for j, n := range row {
				bottom = max(bottom, n.place(x+j*cell, y, cell-gap, labelHosts))
				n.card = number
			}
			y = bottom + padding
		}
		label(tier)
	}
	c.H = y - c.Y
}

// place puts a switch above its adapters, and returns where they end.
func (n *node) place(x, y, width int, labelHosts bool) (bottom int) {
	n.box = box{x, y, width, min(boxHeight, width)}
	size, columns := box{W: dot, H: dot}, max((width+gap)/(dot+gap), 1)
	if labelHosts {
		columns = max(width/(widestCell-2*padding), 1)
		size = box{W: (width-2*padding+gap)/columns - gap, H: boxHeight}
	}
	columns = min(columns, len(n.hosts))
	left, top := x+(width+gap-columns*(size.W+gap))/2, y+n.H+2*gap
	bottom = y + n.H
	for i, host := range n.hosts {
		host.box = box{left + i%columns*(size.W+gap), top + i/columns*(size.H+gap), size.W, size.H}
		bottom = host.Y + host.H
	}
	label(n.hosts)
	return bottom
}
