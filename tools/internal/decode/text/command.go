package text

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/mlx/fwcmd"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/hexdump"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logfile"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

// This file reads what dump_command prints, in Linux's mlx5/core/cmd.c. Several commands
// can be dumped at once, so each line names its slot of the command queue. Old kernels name none.

var (
	commandCues  = []string{"dump command", "end dump"}
	commandTitle = regexp.MustCompile(`(?i)(?:cmd\[(\d\d?)\]:\s+)?dump\s+command\s+(data\s+)?[\w ]+\(0x([\da-f]{1,4})\)\s+(input|output)`)
	commandRow   = regexp.MustCompile(`(?i)(?:cmd\[(\d\d?)\]:\s+|^|[\s>\]])([\da-f]{3,6}):((?:\s+[\da-f]{8}){4})\s*$`)
	commandEnd   = regexp.MustCompile(`(?i)cmd\[(\d\d?)\]:\s+end\s+dump`)
	pciAddress   = regexp.MustCompile(`(?i)\b[\da-f]{4}:[\da-f]{2}:[\da-f]{2}\.[0-7]\b`)
)

// Unless its title says "data", a dump is a struct mlx5_cmd_layout and then each mlx5_cmd_prot_block.
const (
	entryInLength, entryIn, entryOut, entryOutLength, entryStatus, entrySize = 4, 16, 32, 56, 63, 64

	inlineSize, mailboxData, mailboxSize = 16, 512, 576
)

// commandDump is a command or an answer whose rows are being read.
type commandDump struct {
	record.Record
	opcode           uint16
	answer, dataOnly bool
	bytes            []byte
	lastLine         int
	damage           error
}

// commandDumps is a stream's state for them, by slot.
type commandDumps struct {
	open map[string]*commandDump
	// asked has the start of the last command, since an answer does not repeat the op_mod.
	asked map[string][]byte
}

// takeCommandLine reports whether a line belongs to the dump of a command.
func (s *stream) takeCommandLine(number int, line string) bool {
	if len(s.commands.open) > 0 {
		if m := commandRow.FindStringSubmatch(line); m != nil && s.commands.open[m[1]] != nil {
			s.commands.open[m[1]].addRow(number, m[2], m[3])
			return true
		}
		if m := commandEnd.FindStringSubmatch(line); m != nil {
			s.endCommand(m[1])
			return true
		}
		if d := s.commands.open[""]; d != nil && number-d.lastLine > hexdump.MaxInterruption { // no line ends it
			s.endCommand("")
		}
	}
	if !strings.Contains(line, "(0") {
		return false
	}
	m := commandTitle.FindStringSubmatch(line)
	if m == nil {
		return false
	}
	if s.commands.open == nil {
		s.commands = commandDumps{map[string]*commandDump{}, map[string][]byte{}}
	}
	s.endCommand(m[1])
	opcode, _ := strconv.ParseUint(m[3], 16, 16) // the pattern lets only digits through
	s.commands.open[m[1]] = &commandDump{
		Record: record.Record{Kind: record.Command, Line: number, Time: logfile.Time(line), Device: strings.ToLower(pciAddress.FindString(line))},
		opcode: uint16(opcode), answer: strings.EqualFold(m[4], "output"), dataOnly: m[2] != "", lastLine: number,
	}
	return true
}

func (d *commandDump) addRow(number int, offset, words string) {
	d.lastLine = number
	switch at, _ := strconv.ParseUint(offset, 16, 32); {
	case d.damage != nil:
	case at != uint64(len(d.bytes)):
		d.damage = hexdump.Refuse(number, "offset %s comes where %03x should: a row of this command is missing, or is another adapter's", offset, len(d.bytes))
	case at >= hexdump.MaxDump:
		d.damage = hexdump.Refuse(number, "the dump is longer than 4 MiB")
	default:
		d.bytes, _ = hex.AppendDecode(d.bytes, []byte(strings.Join(strings.Fields(words), "")))
	}
}

func (s *stream) endCommands() {
	for _, slot := range slices.Sorted(maps.Keys(s.commands.open)) {
		s.endCommand(slot)
	}
}

func (s *stream) endCommand(slot string) {
	d := s.commands.open[slot]
	if d == nil {
		return
	}
	delete(s.commands.open, slot)
	message, err := d.message()
	if err != nil {
		s.warn(flaw{err, d.Line, d.lastLine})
		return
	}
	if d.answer {
		asked := s.commands.asked[slot]
		if fwcmd.Opcode(asked) != d.opcode {
			asked = binary.BigEndian.AppendUint16(nil, d.opcode)
		}
		d.Summary = fmt.Sprintf("the answer to %s: %s", fwcmd.Name(d.opcode), d.outcome(message))
		d.Sections = commandSections(message, "answer", fwcmd.Output(asked, message))
	} else {
		s.commands.asked[slot] = slices.Clone(message[:min(len(message), inlineSize)])
		d.Summary, d.Sections = fwcmd.Name(d.opcode), commandSections(message, "command", fwcmd.Input(message))
	}
	s.add(d.Record)
}

// message takes the command or the answer out of its entry and mailboxes.
func (d *commandDump) message() ([]byte, error) {
	const header = 8
	switch {
	case d.damage != nil:
		return nil, d.damage
	case d.dataOnly && len(d.bytes) > 0:
		return d.bytes, nil
	case len(d.bytes) < entrySize:
		return nil, hexdump.Refuse(d.lastLine, "the dump of %s lacks rows; enable dynamic debug for dump_buf as well", fwcmd.Name(d.opcode))
	}
	start, lengthAt := entryIn, entryInLength
	if d.answer {
		start, lengthAt = entryOut, entryOutLength
	}
	message := slices.Clone(d.bytes[start:][:inlineSize])
	for mailbox := range slices.Chunk(d.bytes[entrySize:], mailboxSize) {
		message = append(message, mailbox[:min(len(mailbox), mailboxData)]...)
	}
	length := max(header, uint64(binary.BigEndian.Uint32(d.bytes[lengthAt:])))
	if length > uint64(len(message)) {
		return nil, hexdump.Refuse(d.lastLine, "the dump of %s ends after %d of its %d bytes", fwcmd.Name(d.opcode), len(message), length)
	}
	return message[:length], nil
}

func (d *commandDump) outcome(answer []byte) string {
	if !d.dataOnly && d.bytes[entryStatus]>>1 != 0 {
		return fmt.Sprintf("not delivered, status %#x", d.bytes[entryStatus]>>1)
	}
	status := fwcmd.Status(answer[0])
	if status == 0 {
		return status.String()
	}
	return fmt.Sprintf("%v (%#x), syndrome %#x", status, answer[0], binary.BigEndian.Uint32(answer[4:]))
}

// commandSections gives each inner struct a section.
func commandSections(message []byte, outermost string, fields []fwcmd.Field) (sections []record.Section) {
	for _, f := range fields {
		name := cmp.Or(f.Struct, outermost)
		i := slices.IndexFunc(sections, func(s record.Section) bool { return s.Name == name })
		if i < 0 {
			i, sections = len(sections), append(sections, record.Section{Name: name})
		}
		sections[i].Fields = append(sections[i].Fields, record.NewField(message, f.Name, f.Offset, f.Bits, f.Text))
	}
	return sections
}
