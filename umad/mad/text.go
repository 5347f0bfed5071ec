package mad

import (
	"bytes"
	"encoding"
	"fmt"
	"math/bits"
	"reflect"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Value is a field and its value in words. The text is one line, and safe to
// print whatever the bytes were.
type Value struct {
	Field
	Text string
}

// valuesOf returns the fields of a, in wire order.
func valuesOf(a Attribute) []Value {
	fields := a.Layout().Fields
	values := make([]Value, len(fields))
	for i, f := range fields {
		values[i] = Value{f, f.format(f.of(a))}
	}
	return values
}

// Format returns a as lines of names and values.
func Format(a Attribute) string {
	values, width := valuesOf(a), 0
	for _, v := range values {
		width = max(width, len(v.Name))
	}
	var text strings.Builder
	for _, v := range values {
		fmt.Fprintf(&text, "%-*s  %s\n", width, v.Name, v.Text)
	}
	return text.String()
}

func (f Field) of(a Attribute) reflect.Value { return reflect.ValueOf(a).Elem().FieldByIndex(f.path) }

func (f Field) format(v reflect.Value) string {
	switch value := v.Interface().(type) {
	case Text:
		return strconv.Quote(value.String())
	case [16]ib.VL:
		return formatLanes(value)
	case fmt.Stringer:
		return strings.Replace(value.String(), "unknown(0)", "0", 1) // in a Set, "no change"
	case bool:
		return strconv.FormatBool(value)
	}
	switch {
	case v.Kind() == reflect.Array && v.Type().Elem() == reflect.TypeFor[byte]():
		return formatBytes(v.Bytes())
	case v.Kind() == reflect.Array:
		return f.formatTable(v)
	case f.hex:
		return fmt.Sprintf("0x%0*x", (f.Bits+3)/4, v.Uint())
	}
	return strconv.FormatUint(v.Uint(), 10)
}

func formatLanes(lanes [16]ib.VL) string {
	words := make([]string, len(lanes))
	for sl, vl := range lanes {
		words[sl] = fmt.Sprintf("SL%d→VL%d", sl, vl)
		if vl == ib.ManagementVL {
			words[sl] += " (dropped)"
		}
	}
	return strings.Join(words, " ")
}

func formatBytes(b []byte) string {
	used := bytes.TrimRight(b, "\x00")
	switch zeros := len(b) - len(used); {
	case len(used) == 0:
		return fmt.Sprintf("%d zero bytes", zeros)
	case zeros > 4:
		return fmt.Sprintf("%x, then %d zero bytes", used, zeros)
	}
	return fmt.Sprintf("%x", b)
}

// formatTable lists the elements, and counts the run of equal ones that ends
// most tables.
func (f Field) formatTable(v reflect.Value) string {
	element := Field{Bits: f.Bits / v.Len(), hex: f.hex}
	words := make([]string, v.Len())
	for i := range words {
		words[i] = element.format(v.Index(i))
	}
	last := len(words) - 1
	for last > 0 && words[last-1] == words[last] {
		last--
	}
	if run := len(words) - last; run > 2 {
		return fmt.Sprintf("%s (×%d)", strings.Join(words[:last+1], " "), run)
	}
	return strings.Join(words, " ")
}

// Set parses text into the field of a, which must be of the layout that the
// field came from. Tables cannot be set this way.
func (f Field) Set(a Attribute, text string) error {
	if err := f.set(f.of(a), text); err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	return nil
}

func (f Field) set(v reflect.Value, text string) error {
	if parser, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		err := parser.UnmarshalText([]byte(text))
		if err == nil && v.CanUint() && bits.Len64(v.Uint()) > f.Bits {
			return fmt.Errorf("%q does not fit in %d bits", text, f.Bits)
		}
		return err
	}
	switch {
	case v.Kind() == reflect.Bool:
		set, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(text)))
		if err != nil {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		v.SetBool(set)
		return nil
	case v.CanUint():
		n, err := parseUint(text, f.Bits)
		v.SetUint(n)
		return err
	}
	return fmt.Errorf("a table of %d entries cannot be given as text", v.Len())
}
