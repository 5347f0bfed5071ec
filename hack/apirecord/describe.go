package main

import (
	"fmt"
	"go/types"
	"strings"
)

// describe returns the line of an exported object and, for a type, one for each field and method.
func describe(name string, object types.Object) []string {
	text := func(t types.Type) string { return types.TypeString(t, qualifier(object.Pkg())) }
	switch object := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf("%s const %s = %s", name, text(object.Type()), object.Val().ExactString())}
	case *types.Var:
		return []string{name + " var " + text(object.Type())}
	case *types.Func:
		return []string{name + " " + text(object.Type())}
	}
	t := types.Unalias(object.Type())
	// An alias of an internal type is that type's only public name, so its members are listed here.
	if named, ok := t.(*types.Named); ok && named.Obj().Pkg() != object.Pkg() && !isInternal(named.Obj().Pkg()) {
		return []string{name + " type = " + text(t)}
	}
	kind := text(t.Underlying())
	switch t.Underlying().(type) {
	case *types.Struct:
		kind = "struct"
	case *types.Interface:
		kind = "interface"
	}
	lines := []string{name + " type " + kind}
	for _, field := range fields(t, t, map[types.Type]bool{}) {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s.%s field %s %s", name, field.Name(), text(field.Type()), field.tag)))
	}
	ofValue := types.NewMethodSet(t)
	all := types.NewMethodSet(types.NewPointer(t))
	if types.IsInterface(t) {
		all = ofValue
	}
	for method := range all.Methods() {
		kind := "method"
		if ofValue.Lookup(method.Obj().Pkg(), method.Obj().Name()) == nil {
			kind = "pointer method"
		}
		if method.Obj().Exported() {
			lines = append(lines, fmt.Sprintf("%s.%s %s %s", name, method.Obj().Name(), kind, text(method.Type())))
		}
	}
	return lines
}

func isInternal(pkg *types.Package) bool {
	return pkg != nil && strings.Contains(pkg.Path()+"/", "/internal/")
}

func qualifier(own *types.Package) types.Qualifier {
	return func(pkg *types.Package) string {
		if pkg == own {
			return ""
		}
		return pkg.Name()
	}
}

type field struct {
	*types.Var
	tag string
}

// fields returns the exported fields that outer has through t, which is outer or is embedded in it.
func fields(outer, t types.Type, seen map[types.Type]bool) (all []field) {
	if pointer, ok := t.Underlying().(*types.Pointer); ok {
		t = pointer.Elem()
	}
	s, ok := t.Underlying().(*types.Struct)
	if !ok || seen[s] {
		return nil
	}
	seen[s] = true
	for i := range s.NumFields() {
		f := s.Field(i)
		if found, _, _ := types.LookupFieldOrMethod(outer, true, nil, f.Name()); f.Exported() && found == f {
			all = append(all, field{f, s.Tag(i)})
		}
		if f.Embedded() {
			all = append(all, fields(outer, f.Type(), seen)...)
		}
	}
	return all
}
