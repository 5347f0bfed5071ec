package mlx5

import (
	"errors"
	"fmt"
	"testing"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

func TestTwinsHaveTheSameNumbers(t *testing.T) {
	for i := range 256 {
		if ours, theirs := fmt.Sprint(work.Op(i), work.Status(i)), fmt.Sprint(mlx.Op(i), mlx.Status(i)); ours != theirs {
			t.Errorf("%d is %q here and %q in mlx", i, ours, theirs)
		}
	}
	ours := fmt.Sprintf("%d", []any{work.More, work.Solicited, work.Unsignaled, work.Fence, work.HasGRH, work.HasImm, work.HasInvalidated,
		work.LocalWrite, work.RemoteWrite, work.RemoteRead, work.RemoteAtomic, work.RC, work.UC, work.UD, work.XRCSend})
	theirs := fmt.Sprintf("%d", []any{mlx.More, mlx.Solicited, mlx.Unsignaled, mlx.Fence, mlx.HasGRH, mlx.HasImm, mlx.HasInvalidated,
		mlx.LocalWrite, mlx.RemoteWrite, mlx.RemoteRead, mlx.RemoteAtomic, mlx.RC, mlx.UC, mlx.UD, mlx.XRCSend})
	if ours != theirs {
		t.Errorf("the flags, rights and transports are %s here and %s in mlx", ours, theirs)
	}
}

// The ring checks requests itself, and must refuse what other providers do, in the same words.
func TestRefusalsAreThoseOfEveryProvider(t *testing.T) {
	capacity := work.Capacity{Sends: 1, SendBuffers: 2, Inline: 4}
	bodies := []provider.Request{
		{}, {Path: new(provider.Path)}, {Buffers: []work.Buffer{{Len: 7}}}, {Buffers: []work.Buffer{{Len: 8}}}, {Buffers: make([]work.Buffer, 3)},
		{Buffers: []work.Buffer{{Len: 1 << 31}}}, {Inline: [][]byte{{1}}}, {Inline: [][]byte{{1, 2, 3}, {4, 5}}}, {Inline: [][]byte{}, Buffers: make([]work.Buffer, 1)},
	}
	for _, r := range bodies {
		r.SRQ = 1
		bodies = append(bodies, r)
	}
	for _, service := range new(Context).Offer().Services {
		layout := mlx.QPLayout{Transport: mlx.Transport(service.Type), Capacity: mlx.Capacity(capacity)}
		for _, r := range bodies {
			for r.Op = range work.OpRecvWrite + 1 {
				want := service.Check(&r, &capacity)
				got := Neutral(layout.Check(&mlx.Work{Op: mlx.Op(r.Op), Buffers: Buffers(r.Buffers), Inline: r.Inline, SRQ: r.SRQ, To: mlx.Datagram{AV: (*mlx.AV)(r.Path)}}))
				gotLimit, _ := errors.AsType[*work.LimitError](got)
				wantLimit, _ := errors.AsType[*work.LimitError](want)
				same := fmt.Sprint(got, gotLimit) == fmt.Sprint(want, wantLimit)
				for sentinel := range sentinels {
					same = same && errors.Is(got, sentinel) == errors.Is(want, sentinel)
				}
				if !same {
					t.Errorf("%v %+v: got %v, want %v", service.Type, r, got, want)
				}
			}
		}
	}
}

func TestAFullQueueAllocatesNothing(t *testing.T) {
	var full error = &mlx.LimitError{Err: mlx.ErrQueueFull}
	if n := testing.AllocsPerRun(10, func() {
		if !errors.Is(Neutral(full), work.ErrQueueFull) {
			t.Error("the error does not match ErrQueueFull")
		}
	}); n != 0 {
		t.Errorf("it allocates %v times", n)
	}
}
