package logfile

// Sieve looks for many short patterns in one pass, at a few instructions a byte.
// It is the Shift-And algorithm: each place in each pattern has one bit, which is
// set while the last bytes match the pattern up to that place. All the patterns
// together have at most 64 places.
type Sieve struct {
	allowed [256]uint64 // for each byte, the places where it may stand
	starts  uint64
	used    int
}

// Add adds a pattern, as the bytes that each of its places allows. It returns
// the bit that [Sieve.Scan] sets if a line holds the pattern.
func (s *Sieve) Add(places ...func(byte) bool) uint64 {
	if s.used+len(places) > 64 {
		panic("logfile: the sieve is full")
	}
	s.starts |= 1 << s.used
	for _, allows := range places {
		for b := range s.allowed {
			if allows(byte(b)) {
				s.allowed[b] |= 1 << s.used
			}
		}
		s.used++
	}
	return 1 << (s.used - 1)
}

// Letters returns the places of a text in lower case, which match either case.
// A space matches any kind of space.
func Letters(text string) (places []func(byte) bool) {
	for _, want := range []byte(text) {
		places = append(places, func(b byte) bool {
			return b == want || b >= 'A' && b <= 'Z' && b+'a'-'A' == want || want == ' ' && (b == '\t' || b >= 0x80)
		})
	}
	return places
}

// Scan returns the bits of the patterns in a line, among bits of no meaning.
// The line counts as following a space.
func (s *Sieve) Scan(line []byte) (found uint64) {
	allowed, starts := &s.allowed, s.starts
	state := starts & allowed[' ']
	for ; len(line) >= 4; line = line[4:] {
		a := (state<<1 | starts) & allowed[line[0]]
		b := (a<<1 | starts) & allowed[line[1]]
		c := (b<<1 | starts) & allowed[line[2]]
		state = (c<<1 | starts) & allowed[line[3]]
		found |= a | b | c | state
	}
	for _, b := range line {
		state = (state<<1 | starts) & allowed[b]
		found |= state
	}
	return found
}
