package conformance_test

import (
	"errors"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var deviceCases = []testCase{
	{"device/is listed as usable", func(b *bench) {
		dev := b.near.dev
		if listed := try(uverbs.Devices(dev.Host())).on(b); !slices.Contains(listed, dev.Info()) || dev.Info().Err != nil {
			b.Errorf("%+v is not a usable one of %+v", dev.Info(), listed)
		}
		a := dev.Attrs()
		needsGUID := b.near.port.LinkLayer == ib.InfiniBand // a new virtual function on RoCE has none
		if needsGUID && a.NodeGUID == 0 || a.MaxQP == 0 || a.MaxCQE == 0 || a.Ports < int(b.near.port.Port) {
			b.Errorf("implausible attributes: %+v", a)
		}
	}},
	{"device/endpoint comes from the port's tables", func(b *bench) {
		dev, port := b.near.dev, b.near.port
		equal(b, "the port's state", port.State, ib.PortActive)
		e := b.near.createQP(uverbs.QPConfig{}).Endpoint()
		equal(b, "LID", e.LID, port.LID)
		equal(b, "MTU", e.MTU, port.ActiveMTU)
		if gids := try(dev.GIDs(port.Port)).on(b); !slices.ContainsFunc(gids, func(g uverbs.GIDEntry) bool { return g.GID == e.GID }) {
			b.Errorf("%v is not in %v", e.GID, gids)
		}
		if keys := try(dev.PKeys(port.Port)).on(b); !slices.Contains(keys, e.PKey) || len(keys) != port.PKeys {
			b.Errorf("%v is not in %v, or that has not %d entries", e.PKey, keys, port.PKeys)
		}
		_, err := dev.Port(ib.Port(dev.Attrs().Ports + 1))
		b.refused(err, syscall.EINVAL, "no port")
	}},
	{"device/has XRC domains if it says so", func(b *bench) {
		if _, err := b.near.dev.OpenXRCDomain(nil); b.near.dev.Attrs().XRC {
			b.ok(err)
		} else {
			b.refused(err, errors.ErrUnsupported, "XRC")
		}
	}},
}

var regionCases = []testCase{
	{"device/a region keeps its memory alive", func(b *bench) {
		near, _ := b.rc()
		mr := b.far.register(make([]byte, memorySize+3)[3:], uverbs.RemoteWrite) // not aligned
		debug.FreeOSMemory()
		b.ok(near.Write(1, 0, mr.Remote(), b.near.slice(0, memorySize)))
		b.near.expect(written(1))
		b.sameBytes(mr.Bytes(), b.near.memory)
	}},
}
