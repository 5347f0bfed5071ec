package nldev

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/mlx5ib"
	"github.com/doorbell-rdma/doorbell/sim/internal/rdmacm"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const ownPort, sequence = 77, 5

// newSocket speaks of an adapter with two ports, and of its management device.
func newSocket() *Socket {
	c, k := clock.New(1), new(kernel.Kernel)
	node := fabric.New(c).AddNode(fabric.NodeConfig{Type: ib.CA, GUID: 0x10, Ports: 2})
	device := k.AddDevice(mlx5ib.New(hca.New(node, 0, hca.Profile{})))
	return Open(k, new(rdmacm.Network).Install(k, c), []Device{{Device: device}, {device, "smi0"}}, ownPort)
}

func message(command, flags uint16, body attrs) []byte {
	b := native.AppendUint32(nil, uint32(headerSize+len(body)))
	b = native.AppendUint16(native.AppendUint16(b, abi.NLDevices<<10|command), flagRequest|flags)
	return append(native.AppendUint32(native.AppendUint32(b, sequence), 0), body...)
}

// drain checks the frame of each answer. It returns how many carry data, and any error.
func drain(t *testing.T, s *Socket) (data int, errno syscall.Errno) {
	for {
		b, err := s.Receive(false)
		switch {
		case errors.Is(err, syscall.EAGAIN) && !s.Readiness().Readable():
			return data, errno
		case err != nil || int(native.Uint32(b)) != len(b) || native.Uint32(b[12:]) != ownPort:
			t.Fatalf("the answer is %x, %v", b, err)
		case native.Uint16(b[4:]) == typeError:
			errno = syscall.Errno(-native.Uint32(b[headerSize:]))
		case native.Uint16(b[4:]) != typeDone:
			data++
		}
	}
}

func device(index uint32) attrs { return attrs{}.u32(abi.NLAttrDevIndex, index) }

var requests = []struct {
	name    string
	request []byte
	data    int
	errno   syscall.Errno
}{
	{"all devices", message(abi.NLCmdGet, flagDump, nil), 2, 0},
	{"one device", message(abi.NLCmdGet, flagAck, device(1)), 1, 0},
	{"no such device", message(abi.NLCmdGet, 0, device(2)), 0, syscall.EINVAL},
	{"all ports", message(abi.NLCmdPortGet, flagDump, device(0)), 2, 0},
	{"no such port", message(abi.NLCmdPortGet, 0, device(0).u32(abi.NLAttrPortIndex, 257)), 0, syscall.EINVAL},
	{"uverbs node", message(abi.NLCmdGetChardev, 0, device(0).text(abi.NLAttrChardevType, "uverbs")), 1, 0},
	{"uverbs node of smi0", message(abi.NLCmdGetChardev, 0, device(1).text(abi.NLAttrChardevType, "uverbs")), 0, syscall.EOPNOTSUPP},
	{"rdma_cm node", message(abi.NLCmdGetChardev, 0, attrs{}.text(abi.NLAttrChardevType, "rdma_cm")), 1, 0},
	{"summary", message(abi.NLCmdResGet, 0, device(0)), 1, 0},
	{"no such PD", message(abi.NLCmdResPDGet, 0, device(0).u32(abi.NLAttrResPDN, 0)), 0, syscall.ENOENT},
	{"counters", message(abi.NLCmdStatGet, 0, device(0).u32(abi.NLAttrPortIndex, 2)), 1, 0},
	{"a change", message(abi.NLCmdSet, 0, device(0)), 0, syscall.EPERM},
	{"a cut attribute", message(abi.NLCmdGet, 0, device(0)[:6]), 0, syscall.EINVAL},
	{"a cut message", message(abi.NLCmdGet, 0, device(0))[:20], 0, 0},
	{"two messages", slices.Repeat(message(abi.NLCmdGet, 0, device(0)), 2), 2, 0},
}

func TestAnswers(t *testing.T) {
	s := newSocket()
	for _, tc := range requests {
		if err := s.Send(tc.request); err != nil {
			t.Fatal(err)
		}
		if data, errno := drain(t, s); data != tc.data || errno != tc.errno {
			t.Errorf("%s: %d messages and errno %d, want %d and %d", tc.name, data, errno, tc.data, tc.errno)
		}
	}
}

// A refusal repeats its request, so a few of them can be large.
func TestUnreadAnswersAreBounded(t *testing.T) {
	s, refused := newSocket(), message(abi.NLCmdGet, 0, make(attrs, MaxRequest-headerSize))
	for range 2 {
		sent := 0
		for ; sent < 1000 && s.Send(refused) == nil; sent++ {
			continue
		}
		if want := maxUnread/MaxRequest + 1; sent != want {
			t.Fatalf("the socket took %d requests, want %d", sent, want)
		}
		_, _ = drain(t, s)
	}
}

func FuzzRequest(f *testing.F) {
	for _, tc := range requests {
		f.Add(tc.request)
	}
	s := newSocket()
	f.Fuzz(func(t *testing.T, request []byte) {
		_ = s.Send(request)
		_, _ = drain(t, s) // any well-formed answer will do
	})
}
