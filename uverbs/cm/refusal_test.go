package cm_test

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func badCalls(t *testing.T, r rig) {
	ctx := within(t, time.Minute)
	for says, config := range map[string]cm.Config{
		"takes RC or UD":                      {Type: uverbs.UC},
		"Config.Type is UD":                   {Type: uverbs.UD},
		"SL 16":                               {SL: new(ib.SL(16))},
		"Retries is 1000":                     {Retries: new(1000)},
		"Timeout is 14ns":                     {Timeout: 14},
		"RNRDelay is 12ns":                    {RNRDelay: 12},
		"RNRRetries is -1":                    {RNRRetries: new(-1)},
		"57 bytes of private data, and this ": {PrivateData: make([]byte, 57)},
	} {
		_, err := cm.Dial(ctx, r.client, r.at(7), r.from(config))
		wantError(t, err, syscall.EINVAL, says)
	}
	for says, address := range map[string]string{"one is IPv4": "[2001:db8::1]:7", "takes Join": "239.1.2.3"} {
		_, err := cm.Dial(ctx, r.client, address, r.from(cm.Config{}))
		wantError(t, err, syscall.EINVAL, says)
	}
	_, err := cm.Dial(ctx, r.client, "[fe80::1]:7", cm.Config{})
	wantError(t, err, syscall.EINVAL, "needs its interface")
	for _, address := range []string{"", r.serverIP.String(), r.serverIP.String() + ":65536", r.serverIP.String() + ":http"} {
		if _, err := cm.Dial(ctx, r.client, address, cm.Config{}); !errors.As(err, new(*net.AddrError)) {
			t.Errorf("Dial(%q) = %v", address, err)
		}
	}
	_, err = cm.DialStream(ctx, r.client, r.at(7), cm.StreamConfig{Buffer: 1 << 30})
	wantError(t, err, syscall.EINVAL, "Buffer is 1073741824")
	_, err = cm.DialStream(ctx, r.client, r.at(7), cm.StreamConfig{KeepAlive: 15})
	wantError(t, err, syscall.EINVAL, "KeepAlive is 15ns")

	route := must(cm.Resolve(ctx, r.client, r.at(7), r.from(cm.Config{})))
	datagrams := newEnd(t, r.client, route.Device, uverbs.QPConfig{Type: uverbs.UD})
	_, err = route.Connect(ctx, datagrams.qp, nil)
	wantError(t, err, syscall.EINVAL, "type RC")
	_, err = route.Connect(ctx, nil, nil)
	wantError(t, err, net.ErrClosed, "serves one call")
	_, err = must(cm.Resolve(ctx, r.client, "239.1.2.3", r.from(cm.Config{Type: uverbs.UD}))).Join(ctx, datagrams.qp)
	wantError(t, err, syscall.EINVAL, "QKey: cm.QKey")
}

func TestHostWithoutDevices(t *testing.T) {
	_, err := cm.Dial(t.Context(), host.Base{}, "192.0.2.1:7", cm.Config{})
	wantError(t, err, uverbs.ErrNoDevice)
}

// node is an open rdma_cm node, for commands that package cm never sends.
type node struct {
	host.File
	out []byte
}

func (n node) call(code uint32, request []byte, room int) error {
	clear(n.out)
	_, err := n.Write(slices.Concat(abi.Bytes(&abi.CMCmdHdr{Cmd: code, In: uint16(len(request)), Out: uint16(room)}), request), n.out)
	return err
}

func kernelErrnos(t *testing.T, r rig) {
	open := func() node { return node{owned(t, must(r.server.Open("/dev/infiniband/rdma_cm"))), make([]byte, 512)} }
	n, other := open(), open()
	out := abi.Address(n.out)
	create := func(space uint16) uint32 {
		check(t, n.call(abi.CMCmdCreateID, abi.Bytes(&abi.CMCreateID{UID: 1, Response: out, Ps: space}), 4))
		return abi.Decode[uint32](n.out)
	}
	idle, bound, datagram := create(abi.CMPortSpaceTCP), create(abi.CMPortSpaceTCP), create(abi.CMPortSpaceUDP)
	bind := abi.CMBind{ID: bound}
	bind.AddrSize = uint16(abi.PutSockaddr(bind.Addr[:], netip.AddrPortFrom(r.serverIP, 7471)))
	wrongSize := bind
	wrongSize.ID, wrongSize.AddrSize = idle, 28
	join := abi.CMJoinMcast{Response: out, ID: bound}
	join.AddrSize = uint16(abi.PutSockaddr(join.Addr[:], netip.MustParseAddrPort("239.1.2.3:0")))
	option := func(id, name, size uint32) []byte {
		return abi.Bytes(&abi.CMSetOption{Optval: out, ID: id, Optname: name, Optlen: size})
	}
	query := func(option uint32) []byte { return abi.Bytes(&abi.CMQuery{Response: out, ID: bound, Option: option}) }

	for _, c := range []struct {
		name    string
		code    uint32
		request []byte
		room    int
		want    error
	}{
		{"an unknown command", 23, nil, 0, syscall.EINVAL},
		{"GET_OPTION", abi.CMCmdGetOption, nil, 0, syscall.ENOSYS},
		{"an unknown port space", abi.CMCmdCreateID, abi.Bytes(&abi.CMCreateID{Response: out, Ps: 7}), 4, syscall.EINVAL},
		{"no room for the ID", abi.CMCmdCreateID, abi.Bytes(&abi.CMCreateID{Response: out, Ps: abi.CMPortSpaceTCP}), 3, syscall.ENOSPC},
		{"a bad pointer", abi.CMCmdCreateID, abi.Bytes(&abi.CMCreateID{Response: 8, Ps: abi.CMPortSpaceTCP}), 4, syscall.EFAULT},
		{"no event", abi.CMCmdGetEvent, abi.Bytes(&abi.CMGetEvent{Response: out}), 324, syscall.EAGAIN},
		{"no room for an event", abi.CMCmdGetEvent, abi.Bytes(&abi.CMGetEvent{Response: out}), 323, syscall.ENOSPC},
		{"an unknown ID", abi.CMCmdListen, abi.Bytes(&abi.CMListen{ID: 1 << 30}), 0, syscall.ENOENT},
		{"no address family", abi.CMCmdBindIP, abi.Bytes(&abi.CMBindIP{ID: idle}), 0, syscall.EINVAL},
		{"a wrong address size", abi.CMCmdBind, abi.Bytes(&wrongSize), 0, syscall.EINVAL},
		{"a bind", abi.CMCmdBind, abi.Bytes(&bind), 0, nil},
		{"a second bind", abi.CMCmdBind, abi.Bytes(&bind), 0, syscall.EINVAL},
		{"a route before an address", abi.CMCmdResolveRoute, abi.Bytes(&abi.CMResolveRoute{ID: bound, TimeoutMs: 1}), 0, syscall.EINVAL},
		{"a connect before a route", abi.CMCmdConnect, abi.Bytes(&abi.CMConnect{ID: bound, ConnParam: abi.CMConnParam{Valid: 1}}), 0, syscall.EINVAL},
		{"an accept of nothing", abi.CMCmdAccept, abi.Bytes(&abi.CMAccept{ID: bound}), 0, syscall.EINVAL},
		{"a reject of nothing", abi.CMCmdReject, abi.Bytes(&abi.CMReject{ID: bound}), 0, syscall.EINVAL},
		{"a disconnect of nothing", abi.CMCmdDisconnect, abi.Bytes(&abi.CMDisconnect{ID: bound}), 0, syscall.EINVAL},
		{"a notice for nothing", abi.CMCmdNotify, abi.Bytes(&abi.CMNotify{ID: bound, Event: abi.EventCommEst}), 0, syscall.EINVAL},
		{"attributes with no device", abi.CMCmdInitQPAttr, abi.Bytes(&abi.CMInitQPAttr{Response: out, ID: idle, QPState: 1}), 512, syscall.EINVAL},
		{"a join for RC", abi.CMCmdJoinMcast, abi.Bytes(&join), 4, syscall.EINVAL},
		{"leaving no group", abi.CMCmdLeaveMcast, abi.Bytes(&abi.CMDestroyID{Response: out, ID: 1 << 30}), 4, syscall.ENOENT},
		{"an unknown option", abi.CMCmdSetOption, option(idle, 9, 1), 0, syscall.ENOSYS},
		{"a long type of service", abi.CMCmdSetOption, option(idle, abi.CMOptionIDTOS, 4), 0, syscall.EINVAL},
		{"an ACK timeout for UD", abi.CMCmdSetOption, option(datagram, abi.CMOptionIDAckTimeout, 1), 0, syscall.EINVAL},
		{"no reuse after a bind", abi.CMCmdSetOption, option(bound, abi.CMOptionIDReuseaddr, 4), 0, syscall.EINVAL},
		{"an unknown query", abi.CMCmdQuery, query(3), 512, syscall.ENOSYS},
		{"no room for a query", abi.CMCmdQuery, query(abi.CMQueryAddr), 8, syscall.ENOSPC},
		{"a migration from no file", abi.CMCmdMigrateID, abi.Bytes(&abi.CMMigrateID{Response: out, ID: idle, FD: 1 << 20}), 4, syscall.ENOENT},
	} {
		if err := n.call(c.code, c.request, c.room); !errors.Is(err, c.want) {
			t.Errorf("%s gave %v, want %v", c.name, err, c.want)
		}
	}
	wantError(t, other.call(abi.CMCmdListen, abi.Bytes(&abi.CMListen{ID: bound}), 0), syscall.EINVAL)

	var pkey uint16
	if must(owned(t, must(uverbs.Open(r.server, ""))).Port(1)).LinkLayer == ib.InfiniBand {
		pkey = 0xffff
	}
	check(t, n.call(abi.CMCmdQuery, query(abi.CMQueryAddr), 512))
	if got := abi.Decode[abi.CMQueryAddrResp](n.out); got.SrcAddr != bind.Addr || got.SrcSize != 16 || got.DstSize != 16 || got.PortNum != 1 || got.PKey != pkey {
		t.Errorf("the address query gave %+v", got)
	}
	check(t, n.call(abi.CMCmdQuery, query(abi.CMQueryGID), 512))
	if got := abi.Decode[abi.CMQueryAddrResp](n.out); got.SrcSize != 48 || abi.BE64(got.SrcAddr[24:]).Get() != 0x0106<<16|7471 {
		t.Errorf("the GID query gave %+v", got)
	}
}
