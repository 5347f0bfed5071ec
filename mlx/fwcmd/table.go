package fwcmd

import (
	_ "embed"
	"strconv"
	"strings"
	"sync"
)

// layoutsText has a line for each command: its opcode, its name, and the stem of its two
// structs' names. Then it has one for each struct: its name, and name:offset:bits for
// each member. An inner struct has its own name in place of the bits.
//
//go:embed layouts.txt
var layoutsText string

type table struct {
	commands map[uint16]command
	structs  map[string][]member
}

type command struct{ name, stem string }

type member struct {
	name, inner  string
	offset, bits int
}

var layouts = sync.OnceValue(func() *table {
	t := &table{map[uint16]command{}, map[string][]member{}}
	for line := range strings.Lines(layoutsText) {
		words := strings.Fields(line)
		if opcode, err := strconv.ParseUint(words[0], 0, 16); err == nil {
			t.commands[uint16(opcode)] = command{words[1], words[2]}
		} else if words[0] != "#" {
			t.structs[words[0]] = parseMembers(words[1:])
		}
	}
	return t
})

func parseMembers(words []string) (members []member) {
	for _, word := range words {
		parts := strings.Split(word, ":")
		offset, _ := strconv.Atoi(parts[1]) // the generator wrote a number
		m := member{name: parts[0], offset: offset}
		var err error
		if m.bits, err = strconv.Atoi(parts[2]); err != nil {
			m.inner = parts[2]
		}
		members = append(members, m)
	}
	return members
}
