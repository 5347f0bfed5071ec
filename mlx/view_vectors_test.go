package mlx_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/mlx"
)

// viewed is what the views can tell of one of libmlx5's vectors.
type viewed struct {
	Kind, Name, Quirk, WQE, CQE string
	Errno                       int
	PI                          uint64
	QP                          struct {
		Type string
		QPN  uint64
	}
	AH  struct{ DLID, SL uint64 }
	WRs []struct {
		RAddr           string
		RKey, QKey, Imm *uint64
		RemoteQPN       *uint64 `json:"remote_qpn"`
		SGEs            []struct {
			Addr      string
			Len, LKey uint64
		}
	}
	WC struct {
		Status  uint8
		QPN     uint64  `json:"qp_num"`
		Vendor  *uint64 `json:"vendor_err"`
		ByteLen *uint64 `json:"byte_len"`
	}
}

func valuesOf(segments []mlx.Segment, segment, field string) (values []uint64) {
	for _, s := range segments {
		for _, f := range s.Fields {
			if s.Name == segment && f.Name == field {
				values = append(values, f.Value)
			}
		}
	}
	return values
}

func TestViewsReadWhatLibmlx5Wrote(t *testing.T) {
	file, err := os.ReadFile("testdata/vectors.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	checked := 0
	for line := range bytes.Lines(file) {
		var kind struct{ Kind string }
		_ = json.Unmarshal(line, &kind)
		if kind.Kind != "send" && kind.Kind != "cqe" {
			continue
		}
		var v viewed
		if err := json.Unmarshal(line, &v); err != nil {
			t.Fatal(err)
		}
		var segments []mlx.Segment
		expect := func(segment, field string, want ...uint64) {
			if got := valuesOf(segments, segment, field); !slices.Equal(got, want) {
				t.Errorf("%s: %s.%s is %#x, want %#x", v.Name, segment, field, got, want)
			}
			checked++
		}
		switch {
		case v.Quirk != "" || v.Errno != 0:
		case v.Kind == "send":
			transport := map[string]mlx.Transport{"RC": mlx.RC, "UC": mlx.UC, "UD": mlx.UD}[v.QP.Type]
			if segments, err = (mlx.SendWQE{Bytes: unhexed(v.WQE), Transport: transport}).Segments(); err != nil {
				t.Errorf("%s: %v", v.Name, err)
			}
			v.expectSend(expect)
		case v.WC.QPN != 0:
			entry := unhexed(v.CQE)
			c := (*mlx.CQE)(entry[len(entry)-len(mlx.CQE{}):])
			segments = c.Segments()
			expect("CQE", "QPN", v.WC.QPN)
			if c.Failed() {
				expect("CQE", "VendorSyndrome", *v.WC.Vendor)
				if got := fmt.Sprint(c); !strings.Contains(got, fmt.Sprintf("(%d)", v.WC.Status)) {
					t.Errorf("%s reads %s", v.Name, got)
				}
			} else if !c.IsSend() {
				expect("CQE", "ByteCount", *v.WC.ByteLen)
			}
		}
	}
	if checked < 500 {
		t.Errorf("only %d fields were checked", checked)
	}
}

func (v viewed) expectSend(expect func(segment, field string, want ...uint64)) {
	address := func(text string) uint64 { n, _ := strconv.ParseUint(text, 0, 64); return n }
	wr := v.WRs[0]
	expect("control", "QPN", v.QP.QPN)
	expect("control", "Index", v.PI&0xffff)
	if wr.Imm != nil {
		expect("control", "Immediate", *wr.Imm)
	}
	if wr.RAddr != "" {
		expect("remote address", "Address", address(wr.RAddr))
		expect("remote address", "RKey", *wr.RKey)
	}
	if wr.RemoteQPN != nil {
		expect("datagram", "DestQP", *wr.RemoteQPN)
		expect("datagram", "QKey", *wr.QKey)
		expect("datagram", "DLID", v.AH.DLID)
		expect("datagram", "SL", v.AH.SL)
	}
	var addresses, keys []uint64
	for _, sge := range wr.SGEs {
		if sge.Len > 0 {
			addresses, keys = append(addresses, address(sge.Addr)), append(keys, sge.LKey)
		}
	}
	if addresses != nil {
		expect("data", "Address", addresses...)
		expect("data", "LKey", keys...)
	}
}
