package main

import (
	"go/constant"
	"go/token"
	"go/types"
	"regexp"
	"strings"
)

// header is what the C headers declare. In mlx5_ifc.h each u8 stands for one
// bit, so the layouts need no compiler.
type header struct {
	bodies      map[string]body
	enumerators []enumerator
}

type body struct {
	union bool
	text  string
}

type enumerator struct {
	name  string // less MLX5_
	value uint64
}

type field struct {
	name, inner  string // inner is the name of its struct, if it is one
	offset, bits uint64
	array        bool
}

var (
	comment     = regexp.MustCompile(`(?s)/\*.*?\*/`)
	declaration = regexp.MustCompile(`(?ms)^(struct|union) mlx5_ifc_(\w+)_bits \{(.*?)^\};`)
	member      = regexp.MustCompile(`^(?:u8|(?:struct|union)\s+mlx5_ifc_(\w+)_bits)\s+(\w+)\s*((?:\[[^]]*\])*)$`)
	dimension   = regexp.MustCompile(`\[([^]]*)\]`)
	enumeration = regexp.MustCompile(`(?ms)^enum\s*\w*\s*\{(.*?)\}`)
)

func parse(text string) header {
	text = comment.ReplaceAllString(text, "")
	h := header{bodies: map[string]body{}}
	for _, m := range declaration.FindAllStringSubmatch(text, -1) {
		h.bodies[m[2]] = body{m[1] == "union", m[3]}
	}
	for _, m := range enumeration.FindAllStringSubmatch(text, -1) {
		value, known := uint64(0), true
		for item := range strings.SplitSeq(m[1], ",") {
			name, expression, explicit := strings.Cut(item, "=")
			if explicit {
				value, known = evaluate(expression)
			}
			if name, ours := strings.CutPrefix(strings.TrimSpace(name), "MLX5_"); ours && known {
				h.enumerators = append(h.enumerators, enumerator{name, value})
			}
			value++
		}
	}
	return h
}

// evaluate computes an expression of plain numbers, which C and Go write alike.
func evaluate(expression string) (uint64, bool) {
	result, err := types.Eval(token.NewFileSet(), nil, token.NoPos, expression)
	if err != nil || result.Value == nil {
		return 0, false
	}
	return constant.Uint64Val(result.Value)
}

// fields lays a struct out, and returns its size in bits. An array of no stated length takes none,
// and a member that needs a macro ends the list.
func (h header) fields(name string) (fields []field, size uint64) {
	b := h.bodies[name]
	for text := range strings.SplitSeq(b.text, ";") {
		text = strings.TrimSpace(text)
		if text == "" {
			continue
		}
		m := member.FindStringSubmatch(text)
		if m == nil {
			break
		}
		f := field{name: m[2], inner: m[1], bits: 1, array: m[3] != ""}
		if f.inner != "" {
			_, f.bits = h.fields(f.inner)
		}
		for _, d := range dimension.FindAllStringSubmatch(m[3], -1) {
			n, known := evaluate(d[1])
			if !known && d[1] != "" {
				return fields, size
			}
			f.bits *= n
		}
		if !b.union {
			f.offset = size
		}
		fields, size = append(fields, f), max(size, f.offset+f.bits)
	}
	return fields, size
}
