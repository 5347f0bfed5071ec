package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

type layout struct {
	file, name string
	doc        []string
	source     string // a section of the specification, or a name in rdma-core
	size       int    // bytes
	class, id  string // empty unless it is an attribute
	fields     []field
	bits       int // described so far
}

// title returns the name for people, which starts with a capital even if the type is not exported.
func (l *layout) title() string {
	return strings.Replace(strings.ToUpper(l.name[:1])+l.name[1:], "Gid", "GID", 1)
}

func (l *layout) citation() string {
	if unicode.IsDigit(rune(l.source[0])) {
		return "See IBA vol. 1, " + l.source + "."
	}
	if strings.Contains(l.source, " in ") {
		return "See " + l.source + "."
	}
	return "See " + l.source + " in rdma-core's iba_types.h."
}

type field struct {
	name, goType, comment string
	offset, bits          int // bits is of one element
	count                 int // 0 unless it is an array
	nested                *layout
	hex                   bool
	maskBits              int
}

func (f field) reserved() bool { return f.name == "_" }

func (f field) totalBits() int { return f.bits * max(f.count, 1) }

func parse(text string) ([]*layout, error) {
	var (
		layouts []*layout
		byName  = map[string]*layout{}
		file    string
		doc     []string
	)
	for i, line := range strings.Split(text, "\n") {
		code, comment, commented := strings.Cut(line, "//")
		words := strings.Fields(code)
		var err error
		switch {
		case len(words) == 0 && commented:
			doc = append(doc, "//"+comment)
		case len(words) == 0 || words[0][0] == '#':
		case words[0] == "file" && len(words) == 2:
			file = words[1]
		case words[0] == "struct" && (len(words) == 3 || len(words) == 5):
			l := &layout{file: file, name: words[1], doc: doc, source: strings.TrimSpace(comment)}
			if len(words) == 5 {
				l.class, l.id = words[3], words[4]
			}
			l.size, err = strconv.Atoi(words[2])
			layouts, byName[l.name], doc = append(layouts, l), l, nil
		case len(layouts) > 0 && len(words) >= 2:
			err = layouts[len(layouts)-1].addField(words, strings.TrimSpace(comment), byName)
		default:
			err = errors.New("neither a file, a struct nor a field")
		}
		if err != nil {
			return nil, fmt.Errorf("layouts.txt:%d: %w", i+1, err)
		}
	}
	for _, l := range layouts {
		if l.bits != 8*l.size {
			return nil, fmt.Errorf("layouts.txt: the fields of %s have %d bits, not %d", l.name, l.bits, 8*l.size)
		}
		if l.source == "" {
			return nil, fmt.Errorf("layouts.txt: %s names no source", l.name)
		}
	}
	return layouts, nil
}

func (l *layout) addField(words []string, comment string, known map[string]*layout) (err error) {
	f := field{name: words[0], comment: comment, offset: l.bits, maskBits: 1}
	width := words[1]
	if count, element, ok := strings.Cut(width, "x"); ok && known[width] == nil {
		if f.count, err = strconv.Atoi(count); err != nil {
			return err
		}
		width = element
	}
	f.nested = known[width]
	if f.nested != nil {
		f.bits, f.goType = 8*f.nested.size, width
	} else if f.bits, err = strconv.Atoi(width); err != nil {
		return err
	}
	for _, word := range words[2:] {
		n, isMask := strings.CutPrefix(word, "mask=")
		switch {
		case isMask:
			if f.maskBits, err = strconv.Atoi(n); err != nil {
				return err
			}
		case word == "hex":
			f.hex = true
		default:
			f.goType = word
		}
	}
	if f.goType == "" {
		f.goType = unsigned(f.bits)
		if f.bits == 1 {
			f.goType = "bool"
		}
	}
	l.fields = append(l.fields, f)
	l.bits += f.totalBits()
	return nil
}

// unsigned returns the smallest integer type that has that many bits.
func unsigned(bits int) string {
	size := 8
	for size < bits {
		size *= 2
	}
	return fmt.Sprint("uint", size)
}
