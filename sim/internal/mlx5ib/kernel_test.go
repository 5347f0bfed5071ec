package mlx5ib

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestOutputsAreMarkedAndPadded(t *testing.T) {
	r := newRig(t).start()
	c := r.allocPD()
	c.resize(abi.AttrCoreOut, 16, 0xff)
	r.must(c)
	if tail := c.attr(abi.AttrCoreOut).bytes[4:]; !bytes.Equal(tail, make([]byte, 12)) {
		t.Errorf("spare response space is %x", tail)
	}
	for _, a := range slices.Concat(c.attrs, r.must(r.createQP()).attrs, r.must(r.queryGIDs()).attrs) {
		if marked := a.Flags&abi.AttrFValidOutput != 0; marked != a.output {
			t.Errorf("attribute %#x: marked as written: %v", a.AttrID, marked)
		}
	}
}

func TestHandlesStartAtZeroAndAreReused(t *testing.T) {
	r := newRig(t)
	r.must(r.getContext())
	got := []uint32{r.newPD(), r.newPD(), r.newPD()}
	r.must(destroyPD(2))
	r.must(destroyPD(0))
	if got = append(got, r.newPD(), r.newPD()); !slices.Equal(got, []uint32{0, 1, 2, 0, 2}) {
		t.Errorf("handles are %v", got)
	}
}

func TestContextResponse(t *testing.T) {
	r := newRig(t)
	r.cqeVersion, r.adapter.Profile.WriteCombining = 2, false
	c := r.getContext()
	c.resize(abi.AttrUHWOut, 48, 0)
	got := abi.Decode[mlx5abi.AllocUcontextResp](r.must(c).attr(abi.AttrUHWOut).bytes)
	if got.CQEVersion != 1 || got.ResponseLength != 48 || got.TotBfregs != 0 || got.BFRegSize != 0 {
		t.Errorf("response is %+v", got)
	}
}

func TestQueryContextRepeatsTheResponse(t *testing.T) {
	r := newRig(t)
	query := newCall(abi.ObjectDevice, abi.MethodQueryContext, want[mlx5abi.AllocUcontextResp](attrQueryContextResponse))
	r.expect("before GET_CONTEXT", r.do(query), syscall.EINVAL)
	first := r.must(r.getContext()).attr(abi.AttrUHWOut).bytes
	if again := r.must(query).attr(attrQueryContextResponse).bytes; !bytes.Equal(again, first) {
		t.Errorf("response is %x, and was %x", again, first)
	}
}

func TestQueryPDRepeatsTheNumber(t *testing.T) {
	r := newRig(t).start()
	r.newPD()
	created := r.must(r.allocPD())
	query := func(handle uint32) *call {
		return newCall(abi.ObjectPD, methodQueryPD, refer(attrQueryPDHandle, uint64(handle)), want[uint32](attrQueryPDNumber))
	}
	if got, want := *value[uint32](r.must(query(created.reply())), attrQueryPDNumber), *value[uint32](created, abi.AttrUHWOut); got != want {
		t.Errorf("number is %d, and was %d", got, want)
	}
	r.expect("unknown handle", r.do(query(99)), syscall.ENOENT)
}

func TestPlainWrite(t *testing.T) {
	type allocate struct {
		abi.CmdHdr
		abi.AllocPD
	}
	type query struct {
		abi.CmdHdr
		abi.ExCmdHdr
		abi.ExQueryDevice
	}
	r := newRig(t).start()
	response := r.alloc(512, 8)
	write := func(caller kernel.Call, command []byte) error {
		n, err := r.file.Write(caller, memory.Address(r.put(command)), len(command))
		if err == nil && n != len(command) {
			t.Errorf("wrote %d of %d bytes", n, len(command))
		}
		return err
	}
	pd := func(in, out uint16) []byte {
		return abi.Bytes(&allocate{abi.CmdHdr{Command: abi.CmdAllocPD, InWords: in, OutWords: out}, abi.AllocPD{Response: response}})
	}
	device := func(in, out uint16, response uint64) []byte {
		header := abi.CmdHdr{Command: abi.CmdFlagExtended | abi.CmdQueryDevice, InWords: in, OutWords: out}
		return abi.Bytes(&query{CmdHdr: header, ExCmdHdr: abi.ExCmdHdr{Response: response}})
	}
	r.expect("half a header", write(r.caller(), pd(4, 2)[:4]), invalid)
	r.expect("wrong word count", write(r.caller(), pd(5, 2)), invalid)
	r.expect("no response", write(r.caller(), pd(4, 0)), syscall.ENOSPC)
	r.expect("no driver response", write(r.caller(), pd(4, 1)), syscall.EFAULT)
	r.expect("other credentials", write(kernel.Call{Process: &kernel.Process{}, Memory: r}, pd(4, 2)), syscall.EACCES)
	r.expect("PD", write(r.caller(), pd(4, 2)), ok)
	r.must(destroyPD(uint64(abi.Decode[uint32](r.at(response, 4)))))

	r.expect("extended: wrong word count", write(r.caller(), device(2, 38, response)), invalid)
	r.expect("extended: no response address", write(r.caller(), device(1, 38, 0)), invalid)
	r.expect("extended: short response", write(r.caller(), device(1, 22, response)), syscall.ENOSPC)
	r.expect("extended", write(r.caller(), device(1, 38, response)), ok)
	if got := abi.Decode[abi.ExQueryDeviceResp](r.at(response, 304)); got.Base.MaxQP != testMaxima || got.ResponseLength != 304 {
		t.Errorf("device is %+v", got)
	}
}

func TestMmap(t *testing.T) {
	const page = memory.PageSize
	command := func(n, index uint64) uint64 { return (n<<8 | index) * page }
	for _, tc := range []struct {
		name                string
		request             kernel.MapRequest
		static, noCombining bool
		errno               syscall.Errno
	}{
		{name: "the first UAR", request: kernel.MapRequest{Offset: 0x900000, Access: host.Writable}},
		{name: "private", request: kernel.MapRequest{Offset: 0x900000, Private: true}, errno: invalid},
		{name: "two pages", request: kernel.MapRequest{Offset: 0x900000, Length: 2 * page}, errno: invalid},
		{name: "an offset never given", request: kernel.MapRequest{Offset: 0x901000}, errno: invalid},
		{name: "static UAR of a dynamic context", request: kernel.MapRequest{Offset: command(0, 0)}, errno: invalid},
		{name: "static UAR", request: kernel.MapRequest{Offset: command(2, 7)}, static: true},
		{name: "static UAR past the last", request: kernel.MapRequest{Offset: command(3, 8)}, static: true, errno: invalid},
		{name: "command 2 without write combining", request: kernel.MapRequest{Offset: command(2, 0)}, static: true, noCombining: true, errno: syscall.EPERM},
		{name: "command 6 without write combining", request: kernel.MapRequest{Offset: command(6, 0)}, static: true, noCombining: true, errno: syscall.EPERM},
		{name: "command 6 of a dynamic context", request: kernel.MapRequest{Offset: command(6, 0)}, errno: invalid},
		{name: "command 2 of a dynamic context", request: kernel.MapRequest{Offset: command(2, 0)}, errno: invalid},
		{name: "command 3 of a dynamic context", request: kernel.MapRequest{Offset: command(3, 0)}, errno: invalid},
		{name: "command 0 past the last", request: kernel.MapRequest{Offset: command(0, 8)}, static: true, errno: invalid},
		{name: "command 2 past the last", request: kernel.MapRequest{Offset: command(2, 8)}, static: true, errno: invalid},
		{name: "command 6 past the last", request: kernel.MapRequest{Offset: command(6, 8)}, static: true, errno: invalid},
		{name: "a high index never given", request: kernel.MapRequest{Offset: command(9, 1<<16)}, errno: invalid},
		{name: "contiguous pages", request: kernel.MapRequest{Offset: command(1, 0)}, errno: syscall.ENOSYS},
		{name: "writable clock", request: kernel.MapRequest{Offset: command(5, 0), Access: host.Writable}, errno: syscall.EPERM},
		{name: "clock", request: kernel.MapRequest{Offset: command(5, 0)}, errno: unsupported},
		{name: "clock info", request: kernel.MapRequest{Offset: command(7, 0), Access: host.Readable}},
		{name: "writable clock info", request: kernel.MapRequest{Offset: command(7, 0), Access: host.Writable}, errno: syscall.EPERM},
		{name: "executable clock info", request: kernel.MapRequest{Offset: command(7, 0), Executable: true}, errno: syscall.EPERM},
		{name: "clock info 1", request: kernel.MapRequest{Offset: command(7, 1)}, errno: unsupported},
	} {
		r := newRig(t)
		tc.request.Length = max(tc.request.Length, page)
		_, err := r.file.Mmap(r.caller(), tc.request)
		r.expect(tc.name+", before the context", err, invalid)
		context := r.getContext()
		if tc.static {
			private[mlx5abi.AllocUcontextReqV2](context).LibCaps = 0
		}
		r.must(context)
		r.must(r.allocUAR())
		r.adapter.Profile.WriteCombining = !tc.noCombining
		_, err = r.file.Mmap(r.caller(), tc.request)
		r.expect(tc.name, err, tc.errno)
	}
}

func TestWhatLinuxAcceptsInSilenceIsReported(t *testing.T) {
	type qp = mlx5abi.CreateQP
	for _, tc := range []struct {
		cause  incident.Cause
		valid  func(*rig) *call
		change func(*rig, *call)
	}{
		{incident.AttributeCut, stepTo(abi.QPTRC, abi.QPStateRTS), inCore(func(q *abi.ModifyQP) { q.RetryCnt = 8 })},
		{incident.AttributeCut, stepTo(abi.QPTUC, abi.QPStateRTR), inCore(func(q *abi.ModifyQP) { q.RQPSN = 1 << 24 })},
		{incident.AttributeCut, stepTo(abi.QPTUD, abi.QPStateRTS), inCore(func(q *abi.ModifyQP) { q.SQPSN = 1 << 24 })},
		{incident.AttributeCut, stepTo(abi.QPTRC, abi.QPStateRTS), inCore(func(q *abi.ModifyQP) { q.RNRRetry = 8 })},
		{incident.AttributeCut, stepTo(abi.QPTRC, abi.QPStateRTS), inCore(func(q *abi.ModifyQP) { q.Timeout = 32 })},
		{incident.AttributeCut, stepTo(abi.QPTRC, abi.QPStateRTR), inCore(func(q *abi.ModifyQP) { q.MinRNRTimer = 32 })},
		{incident.RecvRingRounded, (*rig).createQP, inDriver(func(q *qp) { q.RQWQECount = 12 })},
		{incident.RecvStrideInvalid, (*rig).createQP, inDriver(func(q *qp) { q.RQWQEShift = 3 })},
		{incident.UnknownUAR, (*rig).createQP, inDriver(func(q *qp) { q.BfregIndex = 999 })},
		{incident.MisalignedRecord, (*rig).createQP, inDriver(func(q *qp) { q.DbAddr += 4 })},
	} {
		r := newRig(t).start()
		c := tc.valid(r)
		tc.change(r, c)
		if r.must(c); len(r.incidents) != 1 || r.incidents[0].Cause != tc.cause {
			t.Errorf("reported %+v, want only that %v", r.incidents, tc.cause)
		}
	}
}

func TestReleaseFreesEverything(t *testing.T) {
	r := newRig(t).start()
	for _, create := range []func(*rig) *call{(*rig).reregister, (*rig).allocMW, (*rig).createAH, (*rig).resizeCQ, (*rig).modifySRQ, (*rig).attach} {
		r.must(create(r))
	}
	r.release()
	_, err := r.event(0, 16)
	r.expect("the async file of a released context", err, syscall.EIO)
}

// release closes the file, which must free all that was made through it.
func (r *rig) release() {
	t := r.t
	t.Helper()
	r.file.Release()
	for kind, n := range r.kernel.Devices[0].Resources() {
		if n != 0 {
			t.Errorf("%d of %s are left", n, kind)
		}
	}
	if pinned := r.process.Pinned(); pinned != 0 {
		t.Errorf("%d bytes are still pinned", pinned)
	}
}

func TestPortEvents(t *testing.T) {
	r := newRig(t).start()
	_, err := r.event(0, 16)
	r.expect("no event", err, syscall.EAGAIN)
	r.adapter.Ports[1].SetState(ib.PortActive)
	_, err = r.event(0, 15)
	r.expect("short buffer", err, invalid)
	if e, err := r.event(0, 16); err != nil || e != (abi.AsyncEventDesc{Element: 2, EventType: abi.EventPortActive}) || r.fds[0].Readiness().Readable() {
		t.Errorf("read %+v, %v; or the file is still readable", e, err)
	}
}

func TestSysfs(t *testing.T) {
	r := newRig(t)
	sys := r.kernel.Sysfs().FS(new(sync.Mutex))
	const device = "class/infiniband/mlx5_0/"
	for name, want := range map[string]string{
		"class/infiniband_verbs/abi_version": "6", "class/infiniband_verbs/uverbs0/abi_version": "1",
		"class/infiniband_verbs/uverbs0/dev": "231:192", "class/infiniband_verbs/uverbs0/ibdev": "mlx5_0",
		device + "device/modalias": "pci:v000015B3d0000101Bsv000015B3sd00000007bc02sc07i00",
		device + "node_type":       "1: CA", device + "node_guid": "0002:c903:0000:0010", device + "fw_ver": "20.39.1002",
		device + "ports/1/lid": "0x5", device + "ports/1/state": "4: ACTIVE", device + "ports/2/state": "2: INIT",
		device + "ports/1/phys_state": "5: LinkUp", device + "ports/1/rate": "200 Gb/sec (4X HDR)",
		device + "ports/1/gids/0": "fe80:0000:0000:0000:0002:c903:0000:0011", device + "ports/1/gid_attrs/types/0": "IB/RoCE v1",
		device + "ports/1/gids/7":  "fe80:0000:0000:0000:0000:0000:0000:0000",
		device + "ports/1/pkeys/0": "0xffff", device + "ports/1/pkeys/127": "0x0000",
		device + "ports/1/counters/port_xmit_data": "0", device + "ports/1/hw_counters/out_of_buffer": "0",
	} {
		if got, err := fs.ReadFile(sys, name); string(got) != want+"\n" {
			t.Errorf("%s is %q, %v; want %q", name, got, err, want)
		}
	}
	r.adapter.Ports[0].LID = 0x2a
	if got, _ := fs.ReadFile(sys, device+"ports/1/lid"); strings.TrimSpace(string(got)) != "0x2a" {
		t.Errorf("after a change the LID is %q", got)
	}
	for name, want := range map[string]error{"ports/1/gid_attrs/ndevs/1": syscall.EINVAL, "ports/3": fs.ErrNotExist, "fw_ver/x": fs.ErrNotExist} {
		if _, err := fs.ReadFile(sys, device+name); !errors.Is(err, want) {
			t.Errorf("%s: %v, want %v", name, err, want)
		}
	}
	if verbs, _ := fs.Sub(sys, "devices/pci0000:17/0000:17:02.0/0000:18:00.0/infiniband_verbs"); fstest.TestFS(verbs, "uverbs0/dev") != nil {
		t.Error(fstest.TestFS(verbs, "uverbs0/dev"))
	}
}
