package mlx

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// CQConfig is the memory and the number of a completion queue.
type CQConfig struct {
	Memory    []byte // CQSize bytes, formatted by FormatCQ
	Record    *[RecordSize]byte
	Register  Register // of any offset: the arm doorbell has its own
	Number    uint32
	Directory *Directory
	Trace     func(Event) // may be nil
}

// CQ is a completion ring. The adapter writes each CQE with an owner bit that
// flips every lap, so that nothing has to be cleared.
type CQ struct {
	cqRing           // the one that the poller reads
	index     uint32 // CQEs consumed
	recent    *QP    // that of the last CQE
	record    *uint32
	directory *Directory
	slowPoll  atomic.Bool   // tracing, or there are orphans
	events    atomic.Uint32 // completion events received

	config CQConfig

	mu      sync.Mutex // guards what follows, and a change of ring
	orphans map[uint32]orphan
	swept   uint32   // index at the last sweep of orphans
	later   []cqRing // made by Resize, and not yet reached by the poller
	lanes   map[*SRQ]*returnLane
}

// cqRing is the memory of a CQ.
type cqRing struct {
	memory []byte
	mask   uint32 // entries - 1
	order  uint32 // log2 of entries
}

// Places in a CQE (struct mlx5_cqe64 and struct mlx5_err_cqe).
const (
	cqePathBits  = 17
	cqeSourceLID = 22
	cqeSource    = 24 // GRH, SL and source QP
	cqeUserIndex = 32
	cqeImm       = 36 // or the invalidated key, or the P_Key index
	cqeLen       = 44
	cqeTimestamp = 48
	cqeVendor    = 54
	cqeSyndrome  = 55
	cqeQPNWord   = 56 // send opcode and QPN
	cqeLastWord  = 60 // WQE index, signature, opcode and owner
	cqeOwner     = 63

	// Parts of the owner's byte.
	cqeOpcodeBits = 0xf0
	cqeHoldsData  = 0x04 // MLX5_INLINE_SCATTER_32
	cqeOwnerBit   = 0x01

	mask24 = 0xffffff
)

// FormatCQ marks every entry of a new ring as never written.
func FormatCQ(memory []byte) {
	for i := cqeOwner; i < len(memory); i += blockSize {
		memory[i] = byte(CQEInvalid) << 4
	}
}

// NewCQ starts an empty queue.
func NewCQ(c CQConfig) *CQ {
	const armRegister = 0x20
	c.Register.Offset, c.Register.BlueFlame = armRegister, 0
	c.Register.check()
	cq := &CQ{record: word(c.Record[:4]), directory: c.Directory, recent: &nobody, config: c}
	cq.cqRing = newCQRing(c.Memory)
	cq.slowPoll.Store(c.Trace != nil)
	return cq
}

func newCQRing(memory []byte) cqRing {
	if len(memory) != CQSize(len(memory)/blockSize-1) {
		panic("mlx: a CQ's memory is not of CQSize bytes")
	}
	mask := uint32(len(memory)/blockSize - 1)
	return cqRing{memory, mask, uint32(bits.Len32(mask))}
}

// Config returns what the queue was made from, for code that reads the ring
// itself. Its Memory is the ring that the adapter writes, which Resize changes.
func (c *CQ) Config() CQConfig {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.config
}

func (c *cqRing) entry(index uint32) *block { return blockAt(c.memory, index&c.mask*blockSize) }

// lastWord is the one part of a CQE that may be read while the adapter writes it.
func lastWord(cqe *block) uint32 { return swap32(atomic.LoadUint32(word(cqe[cqeLastWord:]))) }

// written reports whether the adapter has written the CQE of this index.
func (c *cqRing) written(index uint32) bool {
	last := uint8(lastWord(c.entry(index)))
	return last < uint8(CQEInvalid)<<4 && (uint32(last)^index>>(c.order&31))&1 == 0
}

// Ready reports whether Poll would find a CQE.
func (c *CQ) Ready() bool { return c.written(c.index) }
