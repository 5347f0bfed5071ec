package main

import (
	"debug/dwarf"
	"fmt"
	"slices"
	"strings"
)

// structWriter turns C structs into Go structs with explicit padding, so that
// they have one layout on every architecture.
type structWriter struct {
	declarations []string
	done         []string
	assertions   []assertion
	casts        bool
	vendor       bool // the structs are outside package abi
	importsABI   bool
}

// assertion says that a Go expression equals a C expression.
type assertion struct{ inGo, inC string }

func (w *structWriter) add(s *dwarf.StructType) string {
	return w.declare(goName(s.StructName), "struct "+s.StructName, "struct "+s.StructName, s)
}

// declare writes the struct once. cType is an expression for its C type.
func (w *structWriter) declare(name, twin, cType string, s *dwarf.StructType) string {
	if slices.Contains(w.done, name) {
		return name
	}
	w.done = append(w.done, name)

	var fields, methods strings.Builder
	var end int64
	pad := func(to int64) {
		if to > end {
			fmt.Fprintf(&fields, "_ [%d]byte\n", to-end)
		}
	}
	for _, f := range s.Field {
		if f.Type.Size() <= 0 {
			continue // a flexible array: the bytes that follow the struct
		}
		pad(f.ByteOffset)
		end = f.ByteOffset + f.Type.Size()
		cName := f.Name
		if cName == "" {
			cName = firstName(f.Type)
		}
		field := camel(cName)
		at := place{name + field, twin + "." + cName, member(cType, cName)}
		fmt.Fprintf(&fields, "%s %s\n", field, w.goType(f.Type, at))
		if u, ok := f.Type.(*dwarf.StructType); ok && f.Name != "" && isVariant(u) {
			w.accessors(&methods, name, field, u, at)
		}
		w.assertions = append(w.assertions, assertion{
			fmt.Sprintf("unsafe.Offsetof(%s{}.%s)", name, field), fmt.Sprintf("offsetof(%s, %s)", cType, cName),
		})
	}
	pad(s.ByteSize)
	w.assertions = append(w.assertions, assertion{fmt.Sprintf("unsafe.Sizeof(%s{})", name), "sizeof(" + cType + ")"})
	w.declarations = append(w.declarations, fmt.Sprintf("// %s mirrors %s.\ntype %s struct {\n_ structs.HostLayout\n%s}\n\n%s",
		name, twin, name, &fields, &methods))
	return name
}

// place names a type that has no name of its own: in Go, in prose and in C.
type place struct{ name, twin, cType string }

func member(cType, field string) string {
	return fmt.Sprintf("__typeof__(((%s *)0)->%s)", cType, field)
}

// firstName is the member through which an anonymous union is reached.
func firstName(t dwarf.Type) string {
	f := t.(*dwarf.StructType).Field[0]
	if f.Name == "" {
		return firstName(f.Type)
	}
	return f.Name
}

// isVariant reports whether u is a union of structs, as opposed to one of
// several names for the same bytes.
func isVariant(u *dwarf.StructType) bool {
	return u.Kind == "union" && !slices.ContainsFunc(u.Field, func(f *dwarf.StructField) bool {
		s, ok := f.Type.(*dwarf.StructType)
		return !ok || s.Kind != "struct"
	})
}

func (w *structWriter) accessors(methods *strings.Builder, owner, field string, u *dwarf.StructType, at place) {
	for _, f := range u.Field {
		method := camel(f.Name)
		if method == field || slices.Contains([]string{"SockaddrIn", "SockaddrIn6"}, method) {
			continue
		}
		variant := w.goType(f.Type, place{owner + method, at.twin + "." + f.Name, member(at.cType, f.Name)})
		fmt.Fprintf(methods, "// %[1]s views %[2]s as its member %[3]s.\nfunc (s *%[4]s) %[1]s() *%[5]s { return (*%[5]s)(unsafe.Pointer(&s.%[2]s)) }\n\n",
			method, field, f.Name, owner, variant)
		w.casts = true
	}
}

func (w *structWriter) goType(t dwarf.Type, at place) string {
	switch t := t.(type) {
	case *dwarf.TypedefType:
		if bits, ok := strings.CutPrefix(t.Name, "__be"); ok {
			if w.vendor {
				w.importsABI = true
				return "abi.BE" + bits
			}
			return "BE" + bits
		}
		if t.Name == "packed_ulong" {
			return "[2]uint32" // aligned to four bytes only
		}
		return w.goType(t.Type, at)
	case *dwarf.ArrayType:
		return fmt.Sprintf("[%d]%s", t.Count, w.goType(t.Type, at))
	case *dwarf.IntType:
		return fmt.Sprintf("int%d", 8*t.Size())
	case *dwarf.StructType:
		return w.compositeType(t, at)
	}
	if t.Size() == 1 {
		return "byte"
	}
	return fmt.Sprintf("uint%d", 8*t.Size())
}

func (w *structWriter) compositeType(t *dwarf.StructType, at place) string {
	switch {
	case slices.Contains(opaque, t.StructName):
		return fmt.Sprintf("[%d]byte", t.Size())
	case isVariant(t):
		return fmt.Sprintf("[%d]uint32", t.Size()/4)
	case t.Kind == "union" && t.Size() == 2:
		return "uint16"
	case t.Kind == "union":
		return w.goType(t.Field[0].Type, at)
	case t.StructName == "":
		return w.declare(at.name, at.twin, at.cType, t)
	}
	return w.add(t)
}

func (w *structWriter) text() string {
	imports := "import (\n\"structs\"\n"
	if w.casts {
		imports += "\"unsafe\"\n"
	}
	if w.importsABI {
		imports += "\n\"github.com/doorbell-rdma/doorbell/uverbs/abi\"\n"
	}
	return imports + ")\n\n" + strings.Join(w.declarations, "")
}

func (w *structWriter) assertionsText(cc compiler) (string, error) {
	var expressions []string
	for _, a := range w.assertions {
		expressions = append(expressions, a.inC)
	}
	values, err := cc.evaluate(expressions)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	text.WriteString("import \"unsafe\"\n\n// The numbers on the left were printed by a C program. A struct that disagrees does not compile.\nvar (\n")
	for i, a := range w.assertions {
		fmt.Fprintf(&text, "_ [%d]byte = [%s]byte{}\n", values[i], a.inGo)
	}
	return text.String() + ")\n", nil
}
