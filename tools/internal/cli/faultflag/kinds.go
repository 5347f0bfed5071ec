package faultflag

import (
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// A flapping link's usual round, which RC's retries outlast.
const usualDown, usualUp = 10 * time.Millisecond, 100 * time.Millisecond

const (
	usualGrowth           = 100 // errors in a second
	usualWrongKey ib.PKey = 0x8001
)

type kind struct {
	name    string
	main    string // the key that KIND=VALUE sets
	repeats bool
	make    func(*spec) sim.Fault
}

var kinds = []kind{
	{"drop", "rate", true, func(s *spec) sim.Fault { return sim.Drop(s.packets()) }},
	{"corrupt", "rate", true, func(s *spec) sim.Fault { return sim.Corrupt(s.packets()) }},
	{"duplicate", "rate", true, func(s *spec) sim.Fault { return sim.Duplicate(s.packets()) }},
	{"delay", "time", true, func(s *spec) sim.Fault { return sim.Delay(s.packets(), required(s, "time", readTime)) }},
	{"reorder", "time", true, func(s *spec) sim.Fault { return sim.Reorder(s.packets(), required(s, "time", readTime)) }},

	{"cut", "port", false, func(s *spec) sim.Fault { return sim.Cut(required(s, "port", s.findPort)) }},
	{"flap", "port", true, func(s *spec) sim.Fault {
		return sim.Flap(required(s, "port", s.findPort), valueOr(s, "down", usualDown, readTime), valueOr(s, "up", usualUp, readTime))
	}},
	{"slow", "port", false, func(s *spec) sim.Fault {
		port := required(s, "port", s.findPort)
		width, speed := valueOr(s, "width", 0, readText[ib.Width]), valueOr(s, "speed", 0, readText[ib.Speed])
		if width == 0 && speed == 0 {
			width = ib.Width1x
		}
		return sim.Slow(port, width, speed)
	}},
	{"stuck-init", "port", false, func(s *spec) sim.Fault { return sim.StuckInInit(required(s, "port", s.findPort)) }},
	{"swap", "port", false, func(s *spec) sim.Fault {
		return sim.SwapCables(required(s, "port", s.findPort), needed(s, "with", "PORT", s.findPort))
	}},
	{"raise-counter", "port", false, func(s *spec) sim.Fault {
		return sim.RaiseCounter(required(s, "port", s.findPort), s.counter(), float64(valueOr(s, "per-second", usualGrowth, readCount)))
	}},
	{"saturate-counter", "port", false, func(s *spec) sim.Fault { return sim.SaturateCounter(required(s, "port", s.findPort), s.counter()) }},

	{"duplicate-lid", "port", false, func(s *spec) sim.Fault {
		return sim.DuplicateLID(required(s, "port", s.findPort), needed(s, "of", "PORT", s.findPort))
	}},
	{"duplicate-guid", "port", false, func(s *spec) sim.Fault {
		return sim.DuplicateGUID(required(s, "port", s.findPort), needed(s, "of", "PORT", s.findPort))
	}},
	{"wrong-pkey", "port", false, func(s *spec) sim.Fault {
		return sim.WrongPKey(required(s, "port", s.findPort), valueOr(s, "key", usualWrongKey, readText[ib.PKey]))
	}},
	{"misroute", "node", false, func(s *spec) sim.Fault {
		return sim.Misroute(required(s, "node", s.findNode), needed(s, "to", "PORT", s.findPort), valueOr(s, "out", mad.NoPort, namedOrNumber(noPort)))
	}},
	{"stray-master", "port", false, func(s *spec) sim.Fault { return sim.StrayMaster(required(s, "port", s.findPort)) }},
	{"old-firmware", "node", false, func(s *spec) sim.Fault { return sim.OldFirmware(required(s, "node", s.findNode)) }},

	{"kill", "node", false, func(s *spec) sim.Fault { return sim.Kill(required(s, "node", s.findNode)) }},
	{"kill-sm", "", false, func(*spec) sim.Fault { return sim.KillSubnetManager() }},
	{"remove-device", "host", false, func(s *spec) sim.Fault { return sim.RemoveDevice(required(s, "host", s.findHost)) }},
	{"fatal-event", "host", false, func(s *spec) sim.Fault { return sim.FatalEvent(required(s, "host", s.findHost)) }},
	{"slow-slot", "host", false, func(s *spec) sim.Fault {
		host := required(s, "host", s.findHost)
		lanes, generation := valueOr(s, "lanes", 0, readCount), valueOr(s, "generation", 0, readCount)
		if lanes == 0 && generation == 0 {
			lanes = 1
		}
		return sim.SlowSlot(host, lanes, generation)
	}},
	{"fail-calls", "host", true, func(s *spec) sim.Fault {
		return sim.FailCalls(required(s, "host", s.findHost), valueOr(s, "errno", syscall.ENOMEM, named(errnos)))
	}},

	{"pause-storm", "host", false, func(s *spec) sim.Fault {
		s.standing = false // or the watchdog would have ended it before the command begins
		return sim.PauseStorm(required(s, "host", s.findHost))
	}},
	{"pfc-off", "node", false, func(s *spec) sim.Fault { return sim.PFCOff(required(s, "node", s.findNode)) }},

	{"ignore-mads", "node", true, func(s *spec) sim.Fault { return sim.IgnoreMADs(required(s, "node", s.findNode), s.mads()) }},
	{"refuse-mads", "node", true, func(s *spec) sim.Fault {
		return sim.RefuseMADs(required(s, "node", s.findNode), s.mads(), valueOr(s, "status", mad.StatusUnsupportedAttribute, namedOrNumber(statuses)))
	}},
}

func findKind(name string) (*kind, error) {
	var names []string
	for i := range kinds {
		if fold(kinds[i].name) == fold(name) {
			return &kinds[i], nil
		}
		names = append(names, kinds[i].name)
	}
	return nil, fmt.Errorf("there is no fault %q; there are %s", strings.TrimSpace(name), strings.Join(names, ", "))
}

func (s *spec) packets() sim.Packets {
	return sim.Packets{
		Link:    valueOr(s, "link", nil, s.findPort),
		From:    valueOr(s, "from", nil, s.findPort),
		To:      valueOr(s, "to", nil, s.findPort),
		DestQP:  valueOr(s, "qp", 0, readQPN),
		SrcQP:   valueOr(s, "src-qp", 0, readQPN),
		Opcodes: valueOr(s, "opcode", nil, readOpcodes),
		MinSize: valueOr(s, "min-size", 0, readSize(0)),
		MaxSize: valueOr(s, "max-size", 0, readSize(1)), // to the simulator, zero is no limit
		Traffic: valueOr(s, "traffic", sim.AllTraffic, named(traffics)),
	}
}

func (s *spec) counter() inspect.Counter {
	return valueOr(s, "counter", inspect.SymbolErrors, named(counters))
}

func (s *spec) mads() (which sim.MADs) {
	which.Class = valueOr(s, "class", 0, namedOrNumber(classes))
	which.Method = valueOr(s, "method", 0, namedOrNumber(methods))
	which.Attribute = valueOr(s, "attribute", 0, func(text string) (id mad.AttributeID, err error) {
		which.Class, id, err = readAttribute(which.Class, text)
		return id, err
	})
	return which
}
