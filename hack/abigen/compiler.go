package main

import (
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// compiler asks gcc about a set of headers.
type compiler struct {
	scratch string
	headers []string
}

// cTypes is what the debug information of the headers holds.
type cTypes struct {
	structs map[string]*dwarf.StructType
	enums   []*dwarf.EnumType
}

func (c compiler) build(body string, flags ...string) (string, error) {
	var source strings.Builder
	for _, h := range append([]string{"stddef.h", "stdio.h"}, c.headers...) {
		fmt.Fprintf(&source, "#include <%s>\n", h)
	}
	program := filepath.Join(c.scratch, "probe")
	gcc := exec.Command("gcc", append(flags, "-x", "c", "-o", program, "-")...)
	gcc.Stdin = strings.NewReader(source.String() + "int main(void) {\n" + body + "}\n")
	if out, err := gcc.CombinedOutput(); err != nil {
		return "", fmt.Errorf("gcc: %w\n%s", err, out)
	}
	return program, nil
}

// evaluate returns the value of each C expression.
func (c compiler) evaluate(expressions []string) ([]uint64, error) {
	var body strings.Builder
	for _, e := range expressions {
		fmt.Fprintf(&body, "printf(\"%%llu\\n\", (unsigned long long)(%s));\n", e)
	}
	program, err := c.build(body.String())
	if err != nil {
		return nil, err
	}
	out, err := exec.Command(program).Output()
	if err != nil {
		return nil, err
	}
	var values []uint64
	for line := range strings.FieldsSeq(string(out)) {
		v, err := strconv.ParseUint(line, 10, 64)
		if err != nil {
			return nil, err
		}
		values = append(values, v)
	}
	return values, nil
}

// describe reads every type of the headers, and fails if one of structs is missing.
func (c compiler) describe(structs []string) (cTypes, error) {
	var body strings.Builder
	for _, s := range structs {
		fmt.Fprintf(&body, "(void)sizeof(struct %s);\n", s)
	}
	program, err := c.build(body.String(), "-g", "-fno-eliminate-unused-debug-types")
	if err != nil {
		return cTypes{}, err
	}
	file, err := elf.Open(program)
	if err != nil {
		return cTypes{}, err
	}
	defer func() { _ = file.Close() }()
	data, err := file.DWARF()
	if err != nil {
		return cTypes{}, err
	}
	return collect(data)
}

func collect(data *dwarf.Data) (cTypes, error) {
	types := cTypes{structs: map[string]*dwarf.StructType{}}
	for r := data.Reader(); ; {
		entry, err := r.Next()
		if entry == nil {
			return types, err
		}
		if entry.Tag != dwarf.TagStructType && entry.Tag != dwarf.TagEnumerationType {
			continue
		}
		t, err := data.Type(entry.Offset)
		if err != nil {
			return types, err
		}
		switch t := t.(type) {
		case *dwarf.StructType:
			types.structs[t.StructName] = t
		case *dwarf.EnumType:
			types.enums = append(types.enums, t)
		}
	}
}
