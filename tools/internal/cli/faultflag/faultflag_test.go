package faultflag

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

var accepted = []string{
	"drop", "drop=0.02", " DROP = 2 % , ", "drop,rate=1e-3,skip=5,count=0x10", "corrupt,nth=3,traffic=Data",
	"duplicate=1,link=host0,qp=0x100,Src_QP=257,min size=1,max-size=4096,opcode=Send + rc-write-first+17",
	"delay=5 MS,from=switch0:2,to=1", "reorder=10µs,rate=0.5,after=1ms,for=1s",
	"cut=0", "cut=SWITCH0 : 1", "cut=0200:0001:0000:0000", "cut=0200:0001:0000:0000:1", "flap=host1,down=1ms,up=2ms,count=3",
	"slow=host0", "slow-slot=host0", "slow-slot=0,lanes=8,generation=3", "slow=host0,width=1X,speed=sdr", "kill=switch0", "kill=1,for=1s", "Kill SM", "remove_device=host1", "fatal-event=0",
	"fail-calls=0", "fail-calls=host0,errno=eperm,nth=7", "ignore-mads=switch0,class=SA,method=GetTable",
	"refuse-mads=1,attribute=port info,status=busy", "refuse-mads=1,class=0x81,attribute=0x15,status=0x1c",
}

var refused = map[string]string{
	"":                             `no fault ""; there are drop, corrupt`,
	"lose=1":                       `no fault "lose"`,
	"drop=2":                       `rate: "2" is not from 0 to 1`,
	"drop=NaN":                     "not from 0 to 1",
	"drop=":                        `"rate" has no value`,
	"drop=1,rate=1":                "rate is given twice",
	"drop=1,fast":                  `"fast" has no value`,
	"drop,nth=0":                   "the first is number 1",
	"drop,nth=2,count=1":           "one or the other",
	"drop,count=-1":                "not a number from 0",
	"drop,qp=0":                    "not a number from 1 to 16777215",
	"drop,max-size=0":              "not a number from 1",
	"drop,min-size=9,max-size=8":   "no payload has from 9 to 8 bytes",
	"drop,opcode=send+":            `"" names no opcode`,
	"drop,opcode=opcode":           "names no opcode",
	"drop,from=0,to=1":             "not the ends of one link",
	"drop,traffic=bulk":            "none of all, data, management",
	"delay":                        "write delay=TIME",
	"delay=5":                      "not a time, such as",
	"delay=0s":                     "must be above 0s",
	"delay=1000h":                  "at most 24h",
	"cut":                          "write cut=PORT",
	"cut,prot=0":                   `cut takes no "prot"; it takes port, after, for`,
	"cut=0,rate=0.5":               `cut takes no "rate"`,
	"cut=switch0":                  "has 2 links; add the number of a port, such as :1",
	"cut=switch0:9":                "not a number from 1 to 8",
	"cut=switch0:5":                "has no link",
	"cut=nowhere:1":                `"nowhere"; the fabric has the hosts 0 (host0) to 1 (host1), and switches such as "switch0"`,
	"flap=0,down=1ns,up=1ns":       "a round takes at least",
	"slow=0,width=12x":             "cannot be made wider or faster",
	"slow-slot=0,lanes=3":          "lanes, not 3",
	"slow-slot=0,generation=9":     "cannot be made wider or faster",
	"slow=0,speed=warp":            "speed:",
	"kill-sm=0":                    "takes no value",
	"remove-device=switch0":        "is not a host",
	"fail-calls=0,errno=12":        "none of EACCES",
	"refuse-mads=0,status=0":       "nor a number from 1 to 0xffff",
	"ignore-mads=0,method=0x81":    "is not a request",
	"ignore-mads=0,attribute=21":   "needs class=",
	"ignore-mads=0,attribute=info": "not the name of an attribute",
	strings.Repeat("drop,", 300):   "has 1500 bytes, and may have 1024",
}

// inject gives a fault a fabric and some time, and returns its refusal.
func inject(t *testing.T, text string) (err error) {
	flag, err := Parse(text)
	if err != nil {
		return err
	}
	synctest.Test(t, func(t *testing.T) {
		var injection *sim.Injection
		if injection, err = flag.Inject(simtest.New(t)); err == nil {
			time.Sleep(3 * time.Millisecond)
			injection.Stop()
			time.Sleep(time.Millisecond)
		}
	})
	return err
}

func TestForms(t *testing.T) {
	for _, text := range accepted {
		if err := inject(t, text); err != nil {
			t.Error(err)
		}
	}
	for text, want := range refused {
		if err := inject(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func TestStanding(t *testing.T) {
	for text, want := range map[string]bool{"cut=0": true, "kill-sm": true, "cut=0,after=0s": false, "kill=0,for=1s": false, "flap=0": false, "drop": false} {
		if flag, err := Parse(text); err != nil || flag.Standing != want {
			t.Errorf("%s: standing is %v, and the error %v", text, flag.Standing, err)
		}
	}
}

func TestHelpNamesEveryKindAndKey(t *testing.T) {
	for _, k := range kinds {
		s := new(spec)
		_, _ = s.read(k.name) // which asks for each key, whether or not one is missing
		for _, key := range s.asked {
			if key != k.main && !strings.Contains(Usage, ","+key+"=") {
				t.Errorf("the help lacks %s of %s", key, k.name)
			}
		}
		if !strings.Contains(Usage, " "+k.name) {
			t.Errorf("the help lacks %s", k.name)
		}
	}
}

func TestOpcodeNames(t *testing.T) {
	for text, want := range map[string][]packet.Opcode{
		"rc-ack":             {packet.Acknowledge},
		"UD send only + 0x4": {packet.UD | packet.SendOnly, packet.UD | packet.SendOnlyImmediate, packet.UD | packet.SendOnlyInvalidate, packet.SendOnly},
		"write-first":        {packet.WriteFirst, packet.UC | packet.WriteFirst, packet.UD | packet.WriteFirst},
	} {
		if got, err := readOpcodes(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestAnAttributeBringsItsClass(t *testing.T) {
	for name, want := range map[string]mad.Class{"PortInfo": mad.ClassSubnet, "pathrecord": mad.ClassSA, "port-counters": mad.ClassPerformance} {
		if class, id, err := readAttribute(0, name); err != nil || class != want || fold(id.Name(class)) != fold(name) {
			t.Errorf("%s: %v, %v, %v", name, class, id, err)
		}
	}
}

func FuzzFlag(f *testing.F) {
	for _, text := range accepted {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if err := inject(t, text); err != nil && (!strings.HasPrefix(err.Error(), "--fault ") || strings.Contains(err.Error(), "%!") && !strings.Contains(text, "%")) {
			t.Errorf("%q: %v", text, err)
		}
	})
}
