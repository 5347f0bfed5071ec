//go:build judge

package cm_test

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// dissect returns, for each CM MAD of a capture, those of the fields that tshark found in it.
func dissect(t *testing.T, capture []byte, fields ...string) (mads []map[string]string) {
	args := []string{"-r", "-", "-Y", "infiniband.mad.mgmtclass == 7", "-T", "fields", "-e", "_ws.malformed"}
	for _, field := range fields {
		args = append(args, "-e", "infiniband."+field)
	}
	tshark := exec.CommandContext(t.Context(), "tshark", args...)
	tshark.Stdin = bytes.NewReader(capture)
	for line := range strings.Lines(string(must(tshark.Output()))) {
		values, found := strings.Split(strings.TrimRight(line, "\n"), "\t"), map[string]string{}
		if values[0] != "" {
			t.Errorf("tshark calls a MAD malformed: %s", line)
		}
		for i, field := range fields {
			found[field] = values[i+1]
		}
		mads = append(mads, found)
	}
	return mads
}

func TestJudgeTsharkReadsTheMADs(t *testing.T) {
	for _, spec := range fabrics[:2] {
		t.Run(spec, func(t *testing.T) {
			var capture bytes.Buffer
			var want []map[string]string
			synctest.Test(t, func(t *testing.T) { want = exchangeEveryMAD(t, spec, &capture) })

			fields := []string{"mad.transactionid"}
			for _, m := range want {
				for field := range m {
					if !slices.Contains(fields, field) {
						fields = append(fields, field)
					}
				}
			}
			got := dissect(t, capture.Bytes(), fields...)
			if len(got) != len(want) {
				t.Fatalf("tshark read %d CM MADs, want %d: %v", len(got), len(want), got)
			}
			for i, m := range want {
				for field, value := range m {
					if got[i][field] != value {
						t.Errorf("MAD %d has %s = %q, want %q", i, field, got[i][field], value)
					}
				}
			}
			const req, rep, rtu, dreq, drep = 0, 3, 4, 5, 6
			for answer, question := range map[int]int{rep: req, rtu: req, drep: dreq} {
				if a, b := got[answer][fields[0]], got[question][fields[0]]; a != b {
					t.Errorf("MAD %d has TID %s, and answers one with %s", answer, a, b)
				}
			}
		})
	}
}

// exchangeEveryMAD returns what each MAD must hold, by what the QPs and connections say of themselves.
func exchangeEveryMAD(t *testing.T, spec string, capture *bytes.Buffer) []map[string]string {
	f, r := simulated(t, spec)
	stop := f.Capture(capture, &f.Host(0).Node().Ports[1])
	ctx := t.Context()
	l := owned(t, must(cm.Listen(ctx, r.server, ":7471", cm.Config{})))
	dialed := start(func() (*cm.Conn, error) {
		return cm.Dial(ctx, r.client, "host0:7471", cm.Config{PrivateData: []byte("ping")})
	})
	time.Sleep(7 * time.Second) // so that the REQ comes again, and gets an MRA
	server := owned(t, must(must(l.Next(ctx)).Accept(ctx, nil, []byte("pong"))))
	client := owned(t, must(dialed()))
	ours, theirs := must(client.QP().Query()), must(server.QP().Query())
	check(t, client.Disconnect(ctx))
	noListener(t, r)
	_, _, err := must(cm.Resolve(ctx, r.client, "host0:7", cm.Config{Type: uverbs.UD})).Lookup(ctx, client.QP().PD(), nil)
	if err == nil {
		t.Error("a lookup found a listener")
	}
	check(t, stop())

	hex := func(digits int, v any) string { return fmt.Sprintf("0x%0*x", digits, v) }
	const id = "mad.attributeid"
	pathTimeout := map[string]string{"pair": "0x13", "roce:2": "0x12"}[spec] // a round trip and the adapter's delay; the QPs use Config.Timeout
	return []map[string]string{
		{
			id: "0x0010", "cm.req.serviceid.dport": hex(4, 7471), "cm.req.serviceid.protocol": "0x06",
			"cm.req.localqpn": hex(6, uint32(client.QP().Number())), "cm.req.startpsn": hex(6, uint32(ours.RecvPSN)),
			"cm.req.localcaguid": hex(16, uint64(f.Host(1).Node().GUID)), "cm.req.pkey": "0xffff",
			"cm.req.pppmtu": hex(2, uint8(ours.MTU)), "cm.req.responderres": "0x10", "cm.req.initdepth": "0x10",
			"cm.req.retrcount": "0x07", "cm.req.rnrretrcount": "0x07", "cm.req.maxcmretr": "0x0f",
			"cm.req.prim_localacktout": pathTimeout,
			"cm.req.ip_cm.sip4":        "10.0.0.2", "cm.req.ip_cm.dip4": "10.0.0.1", "cm.req.ip_cm.sport": hex(4, client.Local.Port()),
			"cm.req.ip_cm.private": fmt.Sprintf("%x", padded("ping", cm.MaxConnectData)),
		},
		{id: "0x0010"},
		{id: "0x0011"},
		{
			id: "0x0013", "cm.rep.localqpn": hex(6, uint32(server.QP().Number())), "cm.rep.startpsn": hex(6, uint32(theirs.RecvPSN)),
			"cm.rep.localcaguid": hex(16, uint64(f.Host(0).Node().GUID)), "cm.rep.private": fmt.Sprintf("%x", padded("pong", cm.MaxAcceptData)),
		},
		{id: "0x0014"},
		{id: "0x0015", "cm.req.remoteqpneecn": hex(6, uint32(server.QP().Number()))},
		{id: "0x0016"},
		{id: "0x0010"},
		{id: "0x0012", "cm.rej.reason": "0x0008", "cm.rej.msgrej": "0x00"},
		{id: "0x0017"},
		{id: "0x0018"},
	}
}
