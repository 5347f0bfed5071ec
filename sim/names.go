package sim

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strings"
)

var (
	hostName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9._-]*$`)
	loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
)

// assignNames gives each host a name that no other has. The names in the
// topology come first, so that none is lost to one that is made up.
func (f *Fabric) assignNames() {
	claim := func(name string, h *Host) bool {
		key := strings.ToLower(name)
		free := hostName.MatchString(name) && f.byName[key] == nil
		if free {
			f.byName[key] = h
		}
		return free
	}
	for _, c := range f.computers {
		if !claim(c.name, c.first) {
			c.name = ""
		}
	}
	next := 0
	for _, h := range f.hosts {
		if h == h.first && h.name != "" {
			continue
		}
		// Every other adapter answers to host<i>, and to its first word if that is free.
		word, _, _ := strings.Cut(strings.TrimSpace(h.node.Description), " ")
		claim(word, h)
		next = max(next, h.number)
		for !claim(fmt.Sprint("host", next), h) {
			next++
		}
		h.name = cmp.Or(h.name, fmt.Sprint("host", next))
	}
}

// named returns the adapter that an IP address, a host's name, or a host's name
// and a device lead to, or nil.
func (f *Fabric) named(text string) *Host {
	if address, err := netip.ParseAddr(text); err == nil {
		return f.byAddress[address]
	}
	name, device, _ := strings.Cut(strings.ToLower(text), " ")
	h := f.byName[name]
	if h == nil || device == "" {
		return h
	}
	for _, other := range h.adapters {
		if other.device == strings.TrimSpace(device) && strings.EqualFold(h.name, name) {
			return other
		}
	}
	return nil
}

// LookupIP resolves literals, localhost, and the names of the fabric's hosts.
// Of a host's addresses it gives one that this host can reach.
func (h *Host) LookupIP(_ context.Context, name string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{address.Unmap()}, nil
	}
	if strings.EqualFold(name, "localhost") {
		return []netip.Addr{loopback}, nil
	}
	if other := h.fabric.named(name); other != nil {
		return []netip.Addr{other.addressFor(h)}, nil
	}
	return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
}
