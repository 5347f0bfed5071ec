package faultflag

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/bytesize"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var (
	traffics = map[string]sim.Traffic{"all": sim.AllTraffic, "data": sim.DataTraffic, "management": sim.ManagementTraffic}
	classes  = map[string]mad.Class{"subnet": mad.ClassSubnet, "sa": mad.ClassSA, "performance": mad.ClassPerformance, "cm": mad.ClassCM}
	methods  = map[string]mad.Method{
		"get": mad.Get, "set": mad.Set, "send": mad.Send, "trap": mad.Trap, "get-table": mad.GetTable, "delete": mad.Delete,
	}
	statuses = map[string]mad.Status{
		"busy": mad.StatusBusy, "bad-version": mad.StatusBadVersion, "unsupported-method": mad.StatusUnsupportedMethod,
		"unsupported-attribute": mad.StatusUnsupportedAttribute, "invalid-value": mad.StatusInvalidValue,
	}
	counters = map[string]inspect.Counter{
		"symbol-errors": inspect.SymbolErrors, "link-downed": inspect.LinkDowned, "rcv-errors": inspect.RcvErrors, "relay-errors": inspect.RcvSwitchRelayErrors,
		"xmit-discards": inspect.XmitDiscards, "vl15-dropped": inspect.VL15Dropped, "xmit-wait": inspect.XmitWait,
	}
	noPort = map[string]ib.Port{"none": mad.NoPort}
	errnos = map[string]syscall.Errno{
		"EACCES": syscall.EACCES, "EADDRINUSE": syscall.EADDRINUSE, "EADDRNOTAVAIL": syscall.EADDRNOTAVAIL, "EAGAIN": syscall.EAGAIN,
		"EBADF": syscall.EBADF, "EBUSY": syscall.EBUSY, "EEXIST": syscall.EEXIST, "EFAULT": syscall.EFAULT, "EINTR": syscall.EINTR,
		"EINVAL": syscall.EINVAL, "EIO": syscall.EIO, "EMFILE": syscall.EMFILE, "ENETUNREACH": syscall.ENETUNREACH,
		"ENODATA": syscall.ENODATA, "ENODEV": syscall.ENODEV, "ENOENT": syscall.ENOENT, "ENOMEM": syscall.ENOMEM,
		"ENOSPC": syscall.ENOSPC, "ENOSYS": syscall.ENOSYS, "ENXIO": syscall.ENXIO, "EOPNOTSUPP": syscall.EOPNOTSUPP,
		"EPERM": syscall.EPERM, "EPROTONOSUPPORT": syscall.EPROTONOSUPPORT, "ETIMEDOUT": syscall.ETIMEDOUT,
	}
)

// squeeze takes the spaces and the capitals out of a number and its unit.
func squeeze(text string) string { return strings.ToLower(strings.Join(strings.Fields(text), "")) }

func readRate(text string) (float64, error) {
	digits, percent := strings.CutSuffix(squeeze(text), "%")
	rate, err := strconv.ParseFloat(digits, 64)
	if percent {
		rate /= 100
	}
	if err != nil || math.IsNaN(rate) || rate < 0 || rate > 1 {
		return 0, fmt.Errorf("%q is not from 0 to 1, or from 0%% to 100%%", text)
	}
	return rate, nil
}

func readTime(text string) (time.Duration, error) {
	d, err := time.ParseDuration(squeeze(text))
	if err != nil || d < 0 {
		return 0, fmt.Errorf("%q is not a time, such as 50us, 2ms or 1s", text)
	}
	return d, nil
}

// readNumber takes decimal, or hexadecimal after 0x.
func readNumber(text string, least, most uint64) (uint64, error) {
	digits, hex := strings.CutPrefix(strings.ToLower(text), "0x")
	base := 10
	if hex {
		base = 16
	}
	n, err := strconv.ParseUint(digits, base, 64)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%q is not a number from %d to %d", text, least, most)
	}
	return n, nil
}

func readCount(text string) (int, error) {
	n, err := readNumber(text, 0, math.MaxInt32)
	return int(n), err
}

func readSize(least int64) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := bytesize.Parse(text)
		if err != nil || n < least || n > math.MaxInt32 {
			return 0, fmt.Errorf("%q is not a number from %d to %d, or a size such as 4K", text, least, math.MaxInt32)
		}
		return int(n), nil
	}
}

func readQPN(text string) (ib.QPN, error) {
	n, err := readNumber(text, 1, uint64(ib.MulticastQPN))
	return ib.QPN(n), err
}

func readText[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](text string) (v T, err error) {
	err = P(&v).UnmarshalText([]byte(squeeze(text)))
	return v, err
}

func named[T any](names map[string]T) func(string) (T, error) {
	return func(text string) (none T, _ error) {
		for name, v := range names {
			if fold(name) == fold(text) {
				return v, nil
			}
		}
		return none, fmt.Errorf("%q is none of %s", text, strings.Join(slices.Sorted(maps.Keys(names)), ", "))
	}
}

func namedOrNumber[T ~uint8 | ~uint16](names map[string]T) func(string) (T, error) {
	return func(text string) (T, error) {
		if n, err := readNumber(text, 1, uint64(^T(0))); err == nil {
			return T(n), nil
		}
		v, err := named(names)(text)
		if err != nil {
			err = fmt.Errorf("%w, nor a number from 1 to %#x", err, uint64(^T(0)))
		}
		return v, err
	}
}

// readOpcodes takes numbers and names with + between. A name is the start of an
// opcode's, with or without its transport: ack, send, rc-write-first, ud.
func readOpcodes(text string) (all []packet.Opcode, _ error) {
	for name := range strings.SplitSeq(text, "+") {
		name = strings.TrimSpace(name)
		if n, err := readNumber(name, 0, math.MaxUint8); err == nil {
			all = append(all, packet.Opcode(n))
			continue
		}
		before := len(all)
		for _, transport := range []packet.Opcode{packet.RC, packet.UC, packet.UD} {
			for op := transport; op <= transport|packet.SendOnlyInvalidate; op++ {
				if startsOpcode(name, op) {
					all = append(all, op)
				}
			}
		}
		if len(all) == before {
			return nil, fmt.Errorf("%q names no opcode; try send, write, read-request, read-response, ack, or rc-send-last", name)
		}
	}
	return all, nil
}

func startsOpcode(name string, op packet.Opcode) bool {
	transport, operation, _ := strings.Cut(op.String(), " ")
	name = fold(name)
	return name != "" && transport != "opcode" &&
		(strings.HasPrefix(fold(operation), name) || strings.HasPrefix(fold(transport+operation), name))
}

// readAttribute finds a name in a class, or else says in which class it is.
func readAttribute(class mad.Class, text string) (mad.Class, mad.AttributeID, error) {
	if n, err := readNumber(text, 1, math.MaxUint16); err == nil {
		if class == 0 {
			err = errors.New("a number needs class= too")
		}
		return class, mad.AttributeID(n), err
	}
	candidates := []mad.Class{class}
	if class == 0 {
		candidates = slices.Sorted(maps.Values(classes))
	}
	for _, c := range candidates {
		for _, layout := range mad.Layouts(c) {
			if fold(layout.Name) == fold(text) {
				return c, layout.ID, nil
			}
		}
	}
	return class, 0, fmt.Errorf("%q is not the name of an attribute, such as PortInfo, PortCounters or PathRecord, of a class that fits", text)
}
