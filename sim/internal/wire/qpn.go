package wire

import "github.com/doorbell-rdma/doorbell/uverbs/ib"

// On an EFA, QPs 0 and 1 are like any other. Everywhere else in the simulator they
// are management's, so it knows those two by a bit that no header has room for.
const notManagement ib.QPN = 1 << 24

// DataQP returns the simulator's name for a QP that carries no MADs, whatever its number.
func DataQP(number ib.QPN) ib.QPN {
	if number <= 1 {
		return number | notManagement
	}
	return number
}

// Number undoes [DataQP].
func Number(name ib.QPN) ib.QPN { return name &^ notManagement }
