package topo

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func (r rate) gbps() float64 { return r.speed.Gbps() * float64(r.width.Lanes()) }

// linkRates gives the usual link for each rate in Gb/s.
var linkRates = func() map[float64]rate {
	rates := map[float64]rate{}
	// The last one wins. Speeds before FDR10 carry only four fifths of their rate.
	for _, speeds := range [][]ib.Speed{{ib.SDR, ib.DDR, ib.QDR}, {ib.FDR10, ib.FDR, ib.EDR, ib.HDR, ib.NDR, ib.XDR}} {
		for _, width := range []ib.Width{ib.Width12x, ib.Width8x, ib.Width1x, ib.Width2x, ib.Width4x} {
			for _, speed := range speeds {
				r := rate{width, speed}
				rates[r.gbps()] = r
			}
		}
	}
	return rates
}()

func listRates() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(slices.Sorted(maps.Keys(linkRates))), "[]"), " ", ", ") + " Gb/s"
}

// readRate takes 400, 400g, 400gb/s, 4xndr or ndr.
func readRate(text string) (rate, error) {
	number, unit, _ := strings.Cut(text, "g")
	gbps, _ := strconv.ParseFloat(number, 64)
	if r, known := linkRates[gbps]; known && slices.Contains([]string{"", "b", "be", "bps", "b/s", "bit", "bit/s"}, unit) {
		return r, nil
	}
	width, speed := "4", text
	if lanes, rest, _ := strings.Cut(text, "x"); lanes != "" && rest != "" { // XDR starts with one
		width, speed = lanes, rest
	}
	var r rate
	if cmp.Or(r.width.UnmarshalText([]byte(width+"x")), r.speed.UnmarshalText([]byte(speed))) != nil || r.gbps() == 0 {
		return r, fmt.Errorf("no link has the rate %q; write a width and speed such as 4xNDR, or one of %s", text, listRates())
	}
	return r, nil
}

// oversubscription is what a switch's hosts can send, over what its uplinks carry.
type oversubscription float64

// readOversubscription takes 2, 1.5 or 3:2.
func readOversubscription(text string) (oversubscription, error) {
	if !strings.Contains(text, ":") {
		text += ":1"
	}
	above, below, _ := strings.Cut(text, ":")
	down, err := strconv.ParseFloat(above, 64)
	up, wrong := strconv.ParseFloat(below, 64)
	if ratio := down / up; err == nil && wrong == nil && up > 0 && ratio >= 1 && ratio < math.MaxFloat64 {
		return oversubscription(ratio), nil
	}
	return 0, fmt.Errorf("oversubscription is a ratio of at least 1, such as 2 or 3:2, not %q", text)
}

// uplinks returns how many a switch with that many hosts has.
func (o oversubscription) uplinks(hosts int) (int, error) {
	exact := float64(hosts) / float64(max(o, 1))
	if up := math.Round(exact); up >= 1 && math.Abs(exact-up) < 0.01*up {
		return int(up), nil
	}
	var ratios []string
	for up := 1; up <= min(hosts, 4); up++ {
		ratios = append(ratios, fmt.Sprint(hosts, ":", up))
	}
	return 0, fmt.Errorf("with an oversubscription of %.4g, a switch of %s would have %.3g uplinks; give hosts:uplinks, such as %s",
		o, count(hosts, "host", "hosts"), exact, strings.Join(ratios, ", "))
}

// setUplink sets the rate of a switch's only uplink. All its other links lead to hosts.
func (o oversubscription) setUplink(p *Port, each rate) error {
	hosts := len(slices.Collect(p.Node.Linked())) - 1
	gbps := float64(hosts) * each.gbps() / float64(o)
	r, known := linkRates[math.Round(gbps*100)/100]
	if !known {
		return fmt.Errorf("with an oversubscription of %.4g, the uplink of %v would run at %.4g Gb/s; links have %s", o, p.Node, gbps, listRates())
	}
	join(p, p.Peer, r.width, r.speed)
	return nil
}
