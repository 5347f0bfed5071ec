package topo

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// ErrNotSpec is returned by [Generate] for text that names no generator.
var ErrNotSpec = errors.New("not one of pair, star:N, fattree:K, rail:HxR, roce:N, roce-fattree:K, roce-rail:HxR, efa:N and efa:NxR")

// Generate builds the fabric that a spec names: pair, star:N, fattree:K or
// rail:HxR; over Ethernet roce:N, roce-fattree:K or roce-rail:HxR; roce:N+M for
// subnets behind a router; or efa:N and efa:NxR for AWS's EFA. Options may follow:
//
//	roce-fattree:8,rate=400,oversubscription=2,mtu=1500
//
// The rate is that of every link, in Gb/s or as in 4xNDR. Oversubscription is
// what a switch's hosts can send over what its uplinks carry, and the MTU is
// that of each Ethernet adapter. An EFA has a generation, from 1 to 4.
func Generate(spec string) (*Graph, error) {
	shape, rest, _ := strings.Cut(strings.ToLower(spec), ",")
	name, size, sized := strings.Cut(shape, ":")
	name = strings.TrimSpace(name)
	kind, known := generators[name]
	if !known || name == "pair" && sized {
		return nil, fmt.Errorf("%q is %w", spec, ErrNotSpec)
	}
	sizes, err := readSizes(size, kind.separator)
	if name != "pair" && (err != nil || kind.sizes != 0 && len(sizes) != kind.sizes) {
		return nil, fmt.Errorf("topology %q needs %s", spec, fmt.Sprintf(kind.needs, name))
	}
	o, err := readOptions(rest)
	if err != nil {
		return nil, fmt.Errorf("topology %q: %w", spec, err)
	}
	g, err := kind.generate(sizes, o.ratio)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(name, "roce-") {
		asCluster(g)
	}
	if err := o.apply(g); err != nil {
		return nil, fmt.Errorf("topology %q: %w", spec, err)
	}
	return g, nil
}

// shape is a generator as a spec calls it.
type shape struct {
	sizes     int // or zero for any number
	separator string
	needs     string
	generate  func(sizes []int, ratio oversubscription) (*Graph, error)
}

var (
	fatTreeShape = shape{1, "x", "a size, as in %s:4", func(n []int, ratio oversubscription) (*Graph, error) { return fatTree(n[0], ratio) }}
	railShape    = shape{2, "x", "the numbers of hosts and of rails, as in %s:4x8", func(n []int, ratio oversubscription) (*Graph, error) { return railed(n[0], n[1], ratio) }}

	generators = map[string]shape{
		"fattree": fatTreeShape, "roce-fattree": fatTreeShape, "rail": railShape, "roce-rail": railShape,
		"pair": {generate: func([]int, oversubscription) (*Graph, error) { return Pair(), nil }},
		"star": {1, "x", "a size, as in %s:4", func(n []int, _ oversubscription) (*Graph, error) { return Star(n[0]) }},
		"efa": {0, "x", "a number of hosts, as in %[1]s:4, or of hosts and their adapters, as in %[1]s:2x4", func(n []int, ratio oversubscription) (*Graph, error) {
			if len(n) > 2 {
				return nil, errors.New("efa takes a number of hosts and one of adapters, as in efa:2x4")
			}
			return cloud(n[0], append(n, 1)[1], ratio)
		}},
		"roce": {0, "+", "a size, as in %[1]s:4, or one for each subnet, as in %[1]s:2+2", func(n []int, _ oversubscription) (*Graph, error) {
			if len(n) == 1 {
				return RoCE(n[0])
			}
			return RoutedRoCE(n...)
		}},
	}
)

func readSizes(list, separator string) (sizes []int, err error) {
	for size := range strings.SplitSeq(list, separator) {
		n, err := strconv.Atoi(strings.TrimSpace(size))
		if err != nil {
			return nil, err
		}
		sizes = append(sizes, n)
	}
	return sizes, nil
}

// options is what follows a generator's name and size. Zero is not given.
type options struct {
	rate       rate
	ratio      oversubscription
	mtu        int
	generation int
}

func readOptions(list string) (o options, err error) {
	o.rate = rate{defaultWidth, defaultSpeed}
	given := map[string]bool{}
	for option := range strings.SplitSeq(strings.Join(strings.Fields(list), ""), ",") {
		key, value, _ := strings.Cut(option, "=")
		switch {
		case option == "": // a stray comma
		case value == "":
			err = fmt.Errorf("%q has no value; write KEY=VALUE, with commas between", key)
		case given[key]:
			err = fmt.Errorf("%s is given twice", key)
		case key == "rate":
			o.rate, err = readRate(value)
		case key == "oversubscription":
			o.ratio, err = readOversubscription(value)
		case key == "mtu":
			if o.mtu, err = strconv.Atoi(value); err != nil || o.mtu < 1 {
				err = fmt.Errorf("an MTU is a number of bytes, not %q", value)
			}
		case key == "generation":
			if o.generation, err = strconv.Atoi(value); err != nil || o.generation < 1 || o.generation > lastEFA {
				err = fmt.Errorf("an EFA's generation is from 1 to %d, not %q", lastEFA, value)
			}
		default:
			err = fmt.Errorf("a generator takes rate, oversubscription, mtu and generation, not %q", key)
		}
		if err != nil {
			return o, err
		}
		given[key] = true
	}
	return o, nil
}

func (o options) apply(g *Graph) error {
	for link := range g.Links() {
		join(link.A, link.B, o.rate.width, o.rate.speed)
	}
	for adapter := range g.OfType(ib.CA) {
		switch p := &adapter.Ports[1]; {
		case o.mtu == 0:
		case adapter.IsEFA():
			return errors.New("an EFA's MTU is fixed")
		case p.Layer != ib.Ethernet:
			return errors.New("mtu is for Ethernet, and this fabric is InfiniBand")
		default:
			p.MTU = o.mtu
		}
	}
	if o.generation != 0 {
		if err := setGeneration(g, o.generation); err != nil {
			return err
		}
	}
	if o.ratio > 1 && g.Size().Switches == 1 {
		return errors.New("one switch has no uplinks to oversubscribe; try fattree:K or rail:HxR")
	}
	if o.ratio == 0 {
		return nil
	}
	for router := range g.OfType(ib.Router) {
		for p := range router.Linked() {
			if err := o.ratio.setUplink(p.Peer, o.rate); err != nil {
				return err
			}
		}
	}
	return nil
}
