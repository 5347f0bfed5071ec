package work

// Recorded is a request as the adapter read it from its ring.
type Recorded struct {
	ID    uint64 // as posted
	Text  string // the WQE, decoded in one line
	Bytes []byte // the WQE, in its vendor's layout
}
