package mlx

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"os"
	"strconv"
	"testing"
)

// vector is a line of testdata/vectors.jsonl, which hack/libmlx5 prints from the real libmlx5.
type vector struct {
	Kind, Name, API, Quirk, Queue, Type string
	Errno                               int

	QP struct {
		Type     string
		UIdx     uint32
		SigAll   bool `json:"sig_all"`
		SQBlocks int  `json:"sq_blocks"`
		RQStride int  `json:"rq_stride"`
		Cap      capacity
	}
	PI int
	BF struct{ Enabled bool }
	AH struct {
		DLID     uint16
		SL       uint8
		PathBits uint8 `json:"src_path_bits"`
		Rate     uint8 `json:"static_rate"`
		GRH      *struct {
			Index        uint8  `json:"sgid_index"`
			FlowLabel    uint32 `json:"flow_label"`
			HopLimit     uint8  `json:"hop_limit"`
			TrafficClass uint8  `json:"traffic_class"`
			DGID         hexBytes
		}
	}
	WRs              []request
	WQE, Ring, DBRec hexBytes
	Untouched        [][2]int
	UAR              []struct {
		Offset int
		Hex    hexBytes
	}

	SRQ    capacity
	Repost []uint32 `json:"complete_then_repost"`

	CI, Events uint32
	Solicited  bool

	CQ struct {
		Size int `json:"cqe_size"`
		CI   int
	}
	Posted []struct {
		Op    string
		Index uint32
		ID    hexNumber `json:"wr_id"`
		Lens  []uint32
	}
	CQE     hexBytes
	Polled  int
	WC      map[string]json.RawMessage
	Buffers []hexBytes

	WithSRQ             bool `json:"with_srq"`
	Asked, Cmd, Granted capacity
	Drv                 struct {
		SQBlocks int `json:"sq_wqe_count"`
		RQWQEs   int `json:"rq_wqe_count"`
		RQShift  int `json:"rq_wqe_shift"`
	}
	SQOffset     int `json:"sq_offset"`
	Bytes        int `json:"buf_bytes"`
	Stride, Tail int
	FirstEntry   hexBytes `json:"first_entry"`
}

type capacity struct {
	Sends       int   `json:"max_send_wr"`
	Recvs       int   `json:"max_recv_wr"`
	SendBuffers int   `json:"max_send_sge"`
	RecvBuffers int   `json:"max_recv_sge"`
	Inline      int64 `json:"max_inline"`
	WR          int   `json:"max_wr"`
	SGE         int   `json:"max_sge"`
	CQE         int
	CQESize     int `json:"cqe_size"`
}

func (c capacity) ofQP() Capacity {
	return Capacity{c.Sends, c.Recvs, c.SendBuffers, c.RecvBuffers, int(c.Inline)}
}

type request struct {
	Op                         string
	Signaled, Solicited, Fence bool
	Imm, RKey, QKey            uint32
	Access                     Access
	Invalidate                 uint32 `json:"invalidate_rkey"`
	QPN                        uint32 `json:"remote_qpn"`
	RAddr, Compare, Swap, Add  hexNumber
	Inline                     []hexBytes
	SGEs                       []struct {
		Addr      hexNumber
		Len, LKey uint32
	}
}

var (
	vectorOps = map[string]Op{
		"SEND": OpSend, "SEND_IMM": OpSendImm, "SEND_INV": OpSendInv, "WRITE": OpWrite, "WRITE_IMM": OpWriteImm,
		"READ": OpRead, "CAS": OpCompareSwap, "FAA": OpFetchAdd, "LOCAL_INV": OpInvalidate, "BIND": OpBind,
	}
	vectorTransports = map[string]Transport{"RC": RC, "UC": UC, "UD": UD}
)

func (r *request) buffers() (buffers []Buffer) {
	for _, s := range r.SGEs {
		buffers = append(buffers, Buffer{uint64(s.Addr), s.Len, s.LKey})
	}
	return buffers
}

type hexBytes []byte

func (h *hexBytes) UnmarshalText(text []byte) (err error) {
	*h, err = hex.AppendDecode(nil, text)
	return err
}

type hexNumber uint64

func (h *hexNumber) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 0, 64)
	*h = hexNumber(n)
	return err
}

func readVectors(t *testing.T) (vectors []*vector) {
	data, err := os.ReadFile("testdata/vectors.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(data) {
		v := new(vector)
		if err := json.Unmarshal(line, v); err != nil {
			t.Fatalf("%v in %.80s", err, line)
		}
		vectors = append(vectors, v)
	}
	return vectors
}

// equalBytes compares all but the ranges that libmlx5 leaves as they were.
func equalBytes(t *testing.T, what string, got, want []byte, untouched [][2]int) {
	t.Helper()
	got = bytes.Clone(got)
	for _, r := range untouched {
		if end := min(r[1], len(got), len(want)); r[0] < end {
			copy(got[r[0]:end], want[r[0]:end])
		}
	}
	if !bytes.Equal(got, want) {
		t.Errorf("%s:\n got %x\nwant %x", what, got, want)
	}
}
