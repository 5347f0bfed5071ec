// Package faultflag reads the text of --fault: KIND[=VALUE][,KEY=VALUE]..., and
// with the same parts that of --roce.
package faultflag

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/doorbell-rdma/doorbell/sim"
)

// longest bounds the text, which errors quote.
const longest = 1024

// Usage is the flag's help.
const Usage = "simulator: inject a `FAULT` after bring-up, such as drop=0.02; may be repeated" + `
  drop[=RATE]  corrupt[=RATE]  duplicate[=RATE]  delay=TIME  reorder=TIME
    with ,link=PORT ,from=PORT ,to=PORT ,qp=N ,src-qp=N ,opcode=NAME
    ,min-size=BYTES ,max-size=BYTES ,traffic=data|management
  cut=PORT  flap=PORT[,down=TIME][,up=TIME]  slow=PORT[,width=1x][,speed=SDR]
  stuck-init=PORT  swap=PORT,with=PORT  saturate-counter=PORT[,counter=NAME]
  raise-counter=PORT[,counter=NAME][,per-second=N]  wrong-pkey=PORT[,key=PKEY]
  duplicate-lid=PORT,of=PORT  duplicate-guid=PORT,of=PORT  stray-master=PORT
  misroute=NODE,to=PORT[,out=NUMBER]  old-firmware=NODE
  kill=NODE  kill-sm  remove-device=HOST  fatal-event=HOST
  pause-storm=HOST  pfc-off=NODE
  ignore-mads=NODE  refuse-mads=NODE[,status=N]
    with ,class=NAME ,method=NAME ,attribute=NAME
  fail-calls=HOST[,errno=NAME]  slow-slot=HOST[,lanes=N][,generation=N]
PORT is NODE[:NUMBER]. Every fault takes ,after=TIME and ,for=TIME, and
one that repeats takes ,rate=RATE ,skip=N ,count=N or ,nth=N`

// Flag is one --fault whose form is right.
type Flag struct {
	text string
	// Standing says that it is a state which holds from start to end, such as a cut link.
	Standing bool
}

func (f Flag) String() string { return fmt.Sprintf("--fault %q", f.text) }

// Parse finds the mistakes that show without a fabric.
func Parse(text string) (Flag, error) {
	if len(text) > longest {
		return Flag{}, fmt.Errorf("--fault has %d bytes, and may have %d", len(text), longest)
	}
	f, s := Flag{text: text}, new(spec)
	if _, err := s.read(text); err != nil {
		return Flag{}, fmt.Errorf("%v: %w", f, err)
	}
	f.Standing = s.standing
	return f, nil
}

// Inject starts the fault.
func (f Flag) Inject(fabric *sim.Fabric) (*sim.Injection, error) {
	fault, err := (&spec{fabric: fabric}).read(f.text)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", f, err)
	}
	injection, err := fabric.Inject(fault)
	if err != nil {
		return nil, fmt.Errorf("%v: %w", f, errors.Unwrap(err)) // without the simulator's name for it
	}
	return injection, nil
}

// spec is one flag being read. Its first mistake sticks.
type spec struct {
	fabric   *sim.Fabric // nil while only the form is checked
	kind     string
	values   map[string]string // by folded key, until they are read
	asked    []string          // the keys that the kind takes
	standing bool
	err      error
}

func (s *spec) read(text string) (sim.Fault, error) {
	s.values = map[string]string{}
	k, err := s.split(text)
	if err != nil {
		return sim.Fault{}, err
	}
	s.standing = !k.repeats
	fault := k.make(s)
	if k.repeats {
		fault = s.choose(fault)
	}
	fault = s.schedule(fault)
	s.refuseUnread()
	return fault, s.err
}

func (s *spec) refuseUnread() {
	if unread := slices.Sorted(maps.Keys(s.values)); len(unread) > 0 {
		// A misspelt key may be why another seemed to be missing.
		s.err = fmt.Errorf("%s takes no %q; it takes %s", s.kind, unread[0], strings.Join(s.asked, ", "))
	}
}

func (s *spec) split(text string) (*kind, error) {
	fields := strings.Split(text, ",")
	name, value, hasValue := strings.Cut(fields[0], "=")
	k, err := findKind(name)
	if err != nil {
		return nil, err
	}
	s.kind = k.name
	switch {
	case hasValue && k.main == "":
		return nil, fmt.Errorf("%s takes no value", k.name)
	case hasValue:
		fields[0] = k.main + "=" + value
	default:
		fields = fields[1:]
	}
	return k, s.addFields(fields)
}

func (s *spec) addFields(fields []string) error {
	for _, field := range fields {
		key, value, _ := strings.Cut(field, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		switch _, repeated := s.values[fold(key)]; {
		case key == "" && value == "": // a stray comma
		case value == "":
			return fmt.Errorf("%q has no value; write KEY=VALUE, with commas between", key)
		case repeated:
			return fmt.Errorf("%s is given twice", key)
		default:
			s.values[fold(key)] = value
		}
	}
	return nil
}

// fold makes names equal that differ in case, spaces, hyphens and underscores.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || r == '-' || r == '_' {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

func (s *spec) failf(format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf(format, args...)
	}
}

// optional reads a key, and reports whether it was given.
func optional[T any](s *spec, key string, read func(string) (T, error)) (v T, given bool) {
	s.asked = append(s.asked, key)
	text, given := s.values[fold(key)]
	if !given {
		return v, false
	}
	delete(s.values, fold(key))
	v, err := read(text)
	if err != nil {
		s.failf("%s: %w", key, err)
	}
	return v, true
}

// valueOr reads a key that has a default.
func valueOr[T any](s *spec, key string, usual T, read func(string) (T, error)) T {
	if v, given := optional(s, key, read); given {
		return v
	}
	return usual
}

// required reads what follows the kind's own name.
func required[T any](s *spec, key string, read func(string) (T, error)) T {
	v, given := optional(s, key, read)
	if !given {
		s.failf("write %s=%s", s.kind, strings.ToUpper(key))
	}
	return v
}

// needed reads a further key that has no default.
func needed[T any](s *spec, key, form string, read func(string) (T, error)) T {
	v, given := optional(s, key, read)
	if !given {
		s.failf("add ,%s=%s", key, form)
	}
	return v
}

func (s *spec) choose(fault sim.Fault) sim.Fault {
	if rate, given := optional(s, "rate", readRate); given {
		fault = fault.Rate(rate)
	}
	skip, skips := optional(s, "skip", readCount)
	if skips {
		fault = fault.Skip(skip)
	}
	count, counts := optional(s, "count", readCount)
	if counts {
		fault = fault.Count(count)
	}
	if n, given := optional(s, "nth", readCount); given {
		fault = fault.Nth(n)
		if skips || counts {
			s.failf("nth stands for skip and count; give one or the other")
		}
	}
	return fault
}

func (s *spec) schedule(fault sim.Fault) sim.Fault {
	if d, given := optional(s, "after", readTime); given {
		fault, s.standing = fault.After(d), false
	}
	if d, given := optional(s, "for", readTime); given {
		fault, s.standing = fault.For(d), false
	}
	return fault
}
