package faultflag

import (
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
)

const everyKey = "pfc=3+4,buffer=1M,headroom=32K,watchdog=1ms,pause-at=1/16,drop-at=2,delay=1us,dscp=26:3+46:5,weights=1:2:3:4:5:6:strict:8," +
	"ecn=on,mark-from=1K,mark-all=2K,mark-probability=20%,dcqcn=off,cnp-gap=50us,g=1/256,alpha-period=55us,cut-gap=1ns," +
	"timer=56us,bytes=10M,fast-steps=5,clamp-target=on,additive-mbps=40,hyper-mbps=400,min-mbps=0.5"

func TestRoCESettingsAreRead(t *testing.T) {
	const us = time.Microsecond
	for text, want := range map[string]sim.RoCE{
		"pfc=on,ecn=on,watchdog=on":        {},
		"PFC = Off , ECN=OFF,Buffer=2 MiB": {NoPFC: true, NoECN: true, Buffer: 2 << 20},
		" pfc=off ":                        {NoPFC: true},
		"watchdog=off,":                    {NoWatchdog: true},
		everyKey: {
			Lossy: []int{0, 1, 2, 5, 6, 7}, Buffer: 1 << 20, Headroom: 32 << 10, Watchdog: time.Millisecond, PauseAt: 1.0 / 16, DropAt: 2, Delay: us,
			PriorityOf: map[int]int{26: 3, 46: 5}, Weights: [8]int{1, 2, 3, 4, 5, 6, sim.Strict, 8}, MarkFrom: 1024, MarkAll: 2048, MarkProbability: 0.2,
			DCQCN: sim.DCQCN{
				Off: true, CNPGap: 50 * us, G: 1.0 / 256, AlphaPeriod: 55 * us, CutGap: 1, Timer: 56 * us, Bytes: 10 << 20, FastSteps: 5,
				ClampTarget: true, AdditiveMbps: 40, HyperMbps: 400, MinMbps: 0.5,
			},
		},
	} {
		if got, err := ParseRoCE(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v, %v", text, got, err)
		}
	}
	for _, key := range regexp.MustCompile(`[a-z-]+=`).FindAllString(everyKey, -1) {
		if !strings.Contains(RoCEUsage, " "+key) {
			t.Errorf("the help lacks %s", key)
		}
	}
}

func TestWrongRoCESettingsAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"":                        "write KEY=VALUE",
		"pfc":                     `"pfc" has no value`,
		"pcf=off":                 `takes no "pcf"; it takes pfc, buffer`,
		"pfc=on,pfc=off":          "given twice",
		"pfc=8":                   "not on, off, or priorities",
		"ecn=1":                   "none of off, on",
		"buffer=0":                "not a number from 1",
		"watchdog=0s":             "not above zero",
		"mark-probability=0":      "not above zero",
		"g=1/0":                   "not a number",
		"dscp=64:1":               "not a DSCP",
		"dscp=1:1+1:2":            "DSCP 1 is given twice",
		"weights=1:2":             "not 8 weights",
		"weights=1:0:1:1:1:1:1:1": "not above zero",
	} {
		if _, err := ParseRoCE(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}
