package main

import (
	"debug/dwarf"
	"fmt"
	"slices"
	"strings"
)

// constantsText writes one const block for each wanted prefix, and one for the macros.
func (u unit) constantsText(cc compiler, enums []*dwarf.EnumType, isUsed func(cName string) bool) (string, error) {
	var text strings.Builder
	block := func(comment string, names []string) error {
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !isUsed(name) })
		if len(names) == 0 {
			return nil
		}
		values, err := cc.evaluate(names)
		if err != nil {
			return err
		}
		fmt.Fprintf(&text, "// %s\nconst (\n", comment)
		for i, name := range names {
			verb := "%d"
			if values[i] > 63 {
				verb = "%#x"
			}
			fmt.Fprintf(&text, "%s = "+verb+" // %s\n", goName(name), values[i], name)
		}
		text.WriteString(")\n\n")
		return nil
	}
	for _, prefix := range u.enums {
		names := enumerators(enums, prefix)
		if len(names) == 0 {
			return "", fmt.Errorf("no enumerator begins with %s", prefix)
		}
		if err := block("Of the enumerators "+prefix+"*.", names); err != nil {
			return "", err
		}
	}
	err := block("Single constants.", u.macros)
	return text.String(), err
}

func enumerators(enums []*dwarf.EnumType, prefix string) []string {
	var names []string
	for _, e := range enums {
		for _, v := range e.Val {
			if strings.HasPrefix(v.Name, prefix) {
				names = append(names, v.Name)
			}
		}
	}
	return names
}
