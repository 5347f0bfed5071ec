package drawing

import (
	"slices"
	"strings"
	"unicode"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
)

const letterWidth = 6.3

// words splits a name round each character that is no letter or digit.
func words(name string) (all []string) {
	start := 0
	for i, r := range name {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			all, start = append(all, name[start:i], string(r)), i+len(string(r))
		}
	}
	return append(all, name[start:])
}

// sharedWords returns how many words all the names have in common at their start and at their end.
func sharedWords(names [][]string) (head, tail int) {
	first := names[0]
	shortest := len(slices.MinFunc(names, func(a, b []string) int { return len(a) - len(b) }))
	for head < shortest-1 && !slices.ContainsFunc(names, func(name []string) bool { return name[head] != first[head] }) {
		head++
	}
	for head+tail < shortest-1 && !slices.ContainsFunc(names, func(name []string) bool { return name[len(name)-1-tail] != first[len(first)-1-tail] }) {
		tail++
	}
	return head, tail
}

func namesOf(nodes []*node) (names [][]string) {
	for _, n := range nodes {
		names = append(names, words(cli.Safe(n.name())))
	}
	return names
}

// sharedStart returns what the names of some nodes start with, or nothing.
func sharedStart(nodes []*node) string {
	names := namesOf(nodes)
	head, _ := sharedWords(names)
	return strings.Join(names[0][:head], "")
}

// label names some nodes of one size. If a name has no room, they all lose what
// they have in common, and then as much of their start as they must.
func label(nodes []*node) {
	if len(nodes) == 0 || nodes[0].W < labelledCell/2 {
		return
	}
	room, names := int(float64(nodes[0].W-2)/letterWidth), namesOf(nodes)
	var head, tail int
	if len(nodes) > 1 && slices.ContainsFunc(names, func(name []string) bool { return len(strings.Join(name, "")) > room }) {
		head, tail = sharedWords(names)
	}
	for i, n := range nodes {
		text := []rune(strings.Join(names[i][head:len(names[i])-tail], ""))
		if len(text) > room {
			text = append([]rune{'…'}, text[len(text)-room+1:]...)
		}
		n.label = string(text)
	}
}
