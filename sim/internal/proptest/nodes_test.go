package proptest_test

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// insides returns one machine with all of a fabric's adapters.
func insides(f *sim.Fabric) *machine.Machine { return must(machine.Join(f.Hosts())) }

// A script is a series of system calls. Each is a byte of these flags, a length
// of two bytes, and that many bytes for the call.
const (
	onSecondFile = 1 << iota
	hurried      // the fabric does not run before the next call
	byIoctl      // the first four bytes are the request
	byRead
)

func systemCall(flags byte, parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(binary.LittleEndian.AppendUint16([]byte{flags}, uint16(len(body))), body...)
}

// program has two device nodes open. Its memory starts at address zero, so a
// command that names no response buffer has one.
type program struct {
	kernel.FrontEnd
	files  [2]kernel.File
	memory memory.Bytes
}

const argument = memory.PageSize

func (p *program) Lookup(fd host.FD) kernel.File          { return p.files[fd&1] }
func (p *program) Read(a memory.Address, b []byte) error  { return p.memory.Read(uint64(a), b) }
func (p *program) Write(a memory.Address, b []byte) error { return p.memory.Write(uint64(a), b) }

func (p *program) Pin(memory.Address, uint64, bool) (memory.Region, error) {
	return nil, memory.ErrFault
}

func (p *program) call(c kernel.Call, flags byte, body []byte) (err error) {
	length := copy(p.memory[argument:], body)
	switch file := p.files[flags&onSecondFile]; {
	case flags&byIoctl != 0:
		err = file.Ioctl(c, abi.Decode[uint32](body), argument+4)
	case flags&byRead != 0:
		_, err = file.Read(c, argument, length)
	default:
		_, err = file.Write(c, argument, length)
	}
	return err
}

// runScript returns the errors of a script's calls, which must be bare errnos.
// Once the files are closed, the fabric must come to rest.
func runScript(t testing.TB, spec string, nodes [2]string, script []byte) (refusals []error) {
	f := must(sim.New(sim.Config{Topology: must(topo.Generate(spec))}))
	defer f.Close()
	m := insides(f)
	m.Clock.Lock()
	defer m.Clock.Unlock()
	rests := func(events int) bool {
		m.Clock.Settle(func() bool { events--; return events < 0 })
		return events >= 0
	}
	p := &program{memory: make([]byte, 4*memory.PageSize)}
	caller := kernel.Call{Process: &kernel.Process{FrontEnd: p}, Memory: p}
	for i, node := range nodes {
		p.files[i] = must(m.Kernel.Open(caller.Process, "/dev/infiniband/"+node))
	}
	for len(script) >= 3 {
		flags, end := script[0], min(len(script), 3+int(binary.LittleEndian.Uint16(script[1:])))
		if err := p.call(caller, flags, script[3:end]); err != nil {
			if _, bare := err.(syscall.Errno); !bare { //nolint:errorlint // the kernel must not wrap it
				t.Errorf("%v is no bare errno", err)
			}
			refusals = append(refusals, err)
		}
		if script = script[end:]; flags&hurried == 0 {
			rests(eventsBetweenCalls)
		}
	}
	for _, file := range p.files {
		file.Release()
	}
	if !rests(1_000_000) {
		t.Error("the fabric goes on working for closed files")
	}
	return refusals
}

// eventsBetweenCalls lets a request be answered, and is too few for its sender to give up.
const eventsBetweenCalls = 30

func fuzzScripts(f *testing.F, specs []string, nodes [2]string, seeds ...[]byte) {
	for i, spec := range specs {
		for n, seed := range seeds {
			if refusals := runScript(f, spec, nodes, seed); refusals != nil {
				f.Fatalf("seed %d on %s: %v", n, spec, refusals)
			}
			f.Add(uint8(i), seed)
		}
	}
	f.Fuzz(func(t *testing.T, fabric uint8, script []byte) {
		runScript(t, specs[int(fabric)%len(specs)], nodes, script)
	})
}

func cmCall[T any](flags byte, command uint32, request T) []byte {
	return systemCall(flags, abi.Bytes(&abi.CMCmdHdr{Cmd: command, In: uint16(abi.Size[T]()), Out: 512}), abi.Bytes(&request))
}

func sockaddr(text string) (b [28]byte) {
	abi.PutSockaddr(b[:], netip.MustParseAddrPort(text))
	return b
}

// FuzzConnectionManager writes any commands to rdma_cm, on a machine that can dial itself.
func FuzzConnectionManager(f *testing.F) {
	const server, client, request = 0, 1, 2 // the ids; the first two have the files of those numbers
	event := func(file byte) []byte { return cmCall(file, abi.CMCmdGetEvent, abi.CMGetEvent{}) }
	parameters := abi.CMConnParam{QPNum: 0x100, Valid: 1, PrivateDataLen: 4, RetryCount: 7}
	resolved := func(space uint16, kind byte) []byte {
		create := abi.CMCreateID{UID: 1, Ps: space, QPType: kind}
		return slices.Concat(
			cmCall(server, abi.CMCmdCreateID, create), cmCall(client, abi.CMCmdCreateID, create),
			cmCall(server, abi.CMCmdBindIP, abi.CMBindIP{ID: server, Addr: sockaddr("0.0.0.0:7")}),
			cmCall(server, abi.CMCmdListen, abi.CMListen{ID: server, Backlog: 1}),
			cmCall(client, abi.CMCmdSetOption, abi.CMSetOption{ID: client, Level: abi.CMOptionID, Optname: abi.CMOptionIDTOS, Optlen: 1}),
			cmCall(client, abi.CMCmdResolveIP, abi.CMResolveIP{ID: client, SrcAddr: sockaddr("10.0.0.2:0"), DstAddr: sockaddr("10.0.0.1:7"), TimeoutMs: 100}), event(client),
		)
	}
	requested := func(space uint16, kind byte) []byte {
		return slices.Concat(resolved(space, kind),
			cmCall(client, abi.CMCmdResolveRoute, abi.CMResolveRoute{ID: client, TimeoutMs: 100}), event(client),
			cmCall(client, abi.CMCmdConnect, abi.CMConnect{ID: client, ConnParam: parameters}), event(server),
		)
	}
	accept := cmCall(server, abi.CMCmdAccept, abi.CMAccept{UID: 2, ID: request, ConnParam: parameters})
	fuzzScripts(f, []string{"pair", "roce:2"}, [2]string{"rdma_cm", "rdma_cm"},
		slices.Concat(requested(abi.CMPortSpaceTCP, abi.QPTRC),
			cmCall(server, abi.CMCmdInitQPAttr, abi.CMInitQPAttr{ID: request, QPState: abi.QPStateRTR}), accept, event(client),
			cmCall(client, abi.CMCmdAccept, abi.CMAccept{ID: client}), event(server),
			cmCall(client, abi.CMCmdQueryRoute, abi.CMQuery{ID: client}), cmCall(client, abi.CMCmdQuery, abi.CMQuery{ID: client}),
			cmCall(client, abi.CMCmdMigrateID, abi.CMMigrateID{ID: request, FD: server}),
			cmCall(client, abi.CMCmdDisconnect, abi.CMDisconnect{ID: client}), cmCall(client, abi.CMCmdDestroyID, abi.CMDestroyID{ID: request})),
		slices.Concat(requested(abi.CMPortSpaceTCP, abi.QPTRC), cmCall(server, abi.CMCmdReject, abi.CMReject{ID: request}), event(client)),
		slices.Concat(requested(abi.CMPortSpaceUDP, abi.QPTUD), accept, event(client)),
		slices.Concat(resolved(abi.CMPortSpaceUDP, abi.QPTUD),
			cmCall(client, abi.CMCmdJoinIPMcast, abi.CMJoinIPMcast{ID: client, Addr: sockaddr("239.1.2.3:0")}), event(client),
			cmCall(client, abi.CMCmdLeaveMcast, abi.CMDestroyID{ID: 2})),
	)
}

// FuzzMADFile makes any calls on the umad nodes of two hosts.
func FuzzMADFile(f *testing.F) {
	const vendorClass, vendor = 0x30, 0x001405
	register := func(file byte, request abi.MADRegReq2) []byte {
		return systemCall(file|byIoctl, abi.Bytes(new(uint32(abi.MADRegisterAgent2))), abi.Bytes(&request))
	}
	write := func(to ib.LID, timeout uint32, m mad.Message) []byte {
		header := abi.MADHdr{TimeoutMs: timeout, Retries: 1}
		header.LID.Set(uint16(to))
		header.QPN.Set(uint32(m.Class().QPN()))
		return systemCall(0, abi.Bytes(&header), m)
	}
	read := func(file byte) []byte { return systemCall(file|byRead, make([]byte, 640)) }

	pair := must(sim.New(sim.Config{}))
	first, second := insides(pair).Kernel.Devices[0].Identity.Node.Port(1), insides(pair).Kernel.Devices[1].Identity.Node.Port(1)
	pair.Close()
	long := append(mad.New(vendorClass, mad.Set, &mad.ClassPortInfo{}, 0), make([]byte, 200)...)
	copy(long[mad.HeaderSize:], []byte{1, 1, 1, 13: vendor >> 16, vendor >> 8, vendor & 0xff}) // RMPP is active
	segmented := abi.MADRegReq2{QPN: 1, MgmtClass: vendorClass, MgmtClassVersion: 1, OUI: vendor, RMPPVersion: 1, MethodMask: [2]uint64{1 << mad.Set}}
	fuzzScripts(f, []string{"pair"}, [2]string{"umad0", "umad1"},
		slices.Concat(register(0, abi.MADRegReq2{}), write(ib.PermissiveLID, 10, mad.New(mad.ClassDirected, mad.Get, &mad.PortInfo{}, 0)), read(0),
			systemCall(byIoctl, abi.Bytes(&[2]uint32{abi.MADUnregisterAgent, 0}))),
		slices.Concat(register(0, abi.MADRegReq2{QPN: 1, MgmtClass: 3, MgmtClassVersion: 2, RMPPVersion: 1}),
			write(first.SMLID, 10, mad.New(mad.ClassSA, mad.GetTable, &mad.NodeRecord{}, 0)), read(0)),
		slices.Concat(register(0, segmented), register(onSecondFile, segmented), write(second.LID, 0, long), read(onSecondFile)),
	)
}
