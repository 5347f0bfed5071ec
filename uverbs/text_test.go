package uverbs_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestEndpointsSurviveBeingPasted(t *testing.T) {
	want := uverbs.Endpoint{
		LID: 7, GID: ib.MakeGID(ib.DefaultPrefix, 0x2c90300000001), QPN: 0x48, PSN: ib.MaxPSN, MTU: ib.MTU1024, PKey: 0x8001, QKey: 9, Reads: 16,
	}
	text := want.String()
	for _, pasted := range []string{
		text, text + "\r\n", "\ufeff" + text, strings.ToUpper(text), strings.ReplaceAll(text, " ", "\t \n"),
		"2026/12/25 10:00:00 peer: " + text, text + " later=1",
	} {
		var got uverbs.Endpoint
		if err := got.UnmarshalText([]byte(pasted)); err != nil || got != want {
			t.Errorf("%q gives %v, %v", pasted, got, err)
		}
	}
	for pasted, cause := range map[string]string{
		"":                 "lid is missing",
		text + "\n" + text: "lid is given twice",
		strings.Replace(text, "0x48", "0x1000000", 1): "24 bits",
		strings.Replace(text, "1024", "1500", 1):      "1500",
		strings.Replace(text, "gid=", "gid=x", 1):     "gid",
	} {
		got := want
		if err := got.UnmarshalText([]byte(pasted)); err == nil || !strings.Contains(err.Error(), cause) || got != want {
			t.Errorf("%q gives %v, want an error naming %q and no change", pasted, err, cause)
		}
	}
}

func TestHandshakeTravelsAsJSON(t *testing.T) {
	type handshake struct {
		QP     uverbs.Endpoint
		Memory uverbs.Remote
	}
	want := handshake{uverbs.Endpoint{QPN: 1}, uverbs.Remote{Addr: 1 << 63, Len: 100, Key: 1<<32 - 1}.At(30)}
	var got handshake
	check(t, json.Unmarshal(try(json.Marshal(want))(t), &got))
	if got != want || got.Memory.Len != 70 {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
