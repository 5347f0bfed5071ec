package trace

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// fields lists the fields of the kernel's struct T that are not zero.
func fields[T any](b []byte) string {
	return strings.Join(appendFields(nil, "", reflect.ValueOf(abi.Decode[T](b))), " ")
}

func appendFields(list []string, path string, v reflect.Value) []string {
	for field, value := range v.Fields() {
		name := field.Name
		switch {
		case !field.IsExported() || name == "Response":
		case value.Kind() == reflect.Struct && (name == "Base" || name == "LegacyResp"):
			list = appendFields(list, path, value)
		case value.Kind() == reflect.Struct:
			list = appendFields(list, path+name+".", value)
		case !value.IsZero() || strings.HasSuffix(name, "Handle") && path == "":
			list = append(list, path+name+"="+fieldText(name, value))
		}
	}
	return list
}

var qpStates = []string{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}

// inHex is the parts of names whose values are read in hexadecimal.
var inHex = []string{"Mask", "Flags", "Key", "Start", "VA", "QPN", "Ver", "Caps", "OUI", "Class"}

func fieldText(name string, v reflect.Value) string {
	switch value := v.Interface().(type) {
	case abi.BE16:
		return fmt.Sprintf("%#x", value.Get())
	case abi.BE32:
		return fmt.Sprintf("%#x", value.Get())
	case abi.BE64:
		return fmt.Sprintf("%#x", value.Get())
	case [16]byte:
		return ib.GID(value).String()
	}
	switch {
	case v.Kind() == reflect.Array:
		raw, _ := binary.Append(nil, native, v.Interface()) // an array of integers always encodes
		return abbreviate(raw)
	case !v.CanUint():
		return fmt.Sprint(v)
	case strings.HasSuffix(name, "QPState") && v.Uint() < uint64(len(qpStates)):
		return qpStates[v.Uint()]
	case name == "PathMTU":
		return ib.MTU(v.Uint()).String()
	case slices.ContainsFunc(inHex, func(part string) bool { return strings.Contains(name, part) }):
		return fmt.Sprintf("%#x", v.Uint())
	}
	return number(v.Uint())
}

func number(n uint64) string {
	if n >= 1<<32 {
		return fmt.Sprintf("%#x", n)
	}
	return strconv.FormatUint(n, 10)
}

// plain shows bytes of no known layout.
func plain(b []byte) string {
	if len(b) <= 8 {
		return number(abi.Decode[uint64](b))
	}
	return abbreviate(b)
}

func abbreviate(b []byte) string {
	const most = 32
	b = bytes.TrimRight(b, "\x00")
	if len(b) > most {
		return fmt.Sprintf("%x...", b[:most])
	}
	return fmt.Sprintf("%x", b)
}
