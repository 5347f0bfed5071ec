package logfile

// Words looks for any of many words in a line, whatever their case and the spaces
// between them. It compares a word only where the word's first two letters stand.
type Words struct {
	byStart [1 << 16]uint8 // an index into lists
	lists   [][]string
}

// NewWords takes words in lower case. Each begins with two bytes that are no spaces.
func NewWords(words ...string) *Words {
	w := &Words{lists: make([][]string, 1)}
	for _, word := range words {
		list := &w.byStart[start(word[0], word[1])]
		if *list == 0 {
			*list, w.lists = uint8(len(w.lists)), append(w.lists, nil)
		}
		w.lists[*list] = append(w.lists[*list], word)
	}
	return w
}

// caseBit is all that an ASCII letter's two cases differ in.
const caseBit = 0x20

func start(a, b byte) uint16 { return uint16(a|caseBit) | uint16(b|caseBit)<<8 }

// In reports whether a line may hold one of the words.
func (w *Words) In(line []byte) bool {
	for i := 1; i < len(line); i++ {
		list := w.byStart[start(line[i-1], line[i])]
		if list == 0 {
			continue
		}
		for _, word := range w.lists[list] {
			if beginsWith(line[i-1:], word) {
				return true
			}
		}
	}
	return false
}

// isSpace takes any byte outside ASCII for a part of some kind of space.
func isSpace(b byte) bool { return b <= ' ' || b >= 0x80 }

func beginsWith(text []byte, word string) bool {
	for _, want := range []byte(word) {
		switch {
		case len(text) == 0:
			return false
		case want == ' ' && isSpace(text[0]):
			for len(text) > 0 && isSpace(text[0]) {
				text = text[1:]
			}
		case text[0]|caseBit == want|caseBit:
			text = text[1:]
		default:
			return false
		}
	}
	return true
}
