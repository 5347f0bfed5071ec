package mlx

// A UMR WQE rewrites a memory key. Its first block ends with a umrSegment, which
// says what to take from the keyContext in the second. A bind has a third block,
// which names the memory. The values are those of libmlx5's set_bind_wr.
const bindSize = 3 * blockSize

// umrSegment is struct mlx5_wqe_umr_ctrl_seg.
type umrSegment struct {
	flags        uint8
	_            [3]byte
	listSegments be16 // the size of the list of memory
	_            be16
	changes      be64
	_            [32]byte
}

// The bits of umrSegment.flags (MLX5_WQE_UMR_CTRL_FLAG_*).
const (
	umrInline            = 1 << 7 // the list of memory is in the WQE
	umrCheckFree         = 1 << 5 // fail if the key is bound
	umrTranslationOffset = 1 << 4
	umrCheckQPN          = 1 << 3 // fail if the key is bound to another QP
)

// The bits of umrSegment.changes (MLX5_WQE_UMR_CTRL_MKEY_MASK_*).
const (
	changeLength = 1 << 0
	changeStart  = 1 << 6
	changeTag    = 1 << 13
	changeQPN    = 1 << 14
	changeAccess = 0xf << 18
	changeFree   = 1 << 29
)

// keyContext is struct mlx5_wqe_mkey_context_seg.
type keyContext struct {
	free      uint8
	_         uint8
	access    uint8
	_         uint8
	qpnAndTag be32 // the tag is the low byte of the key
	_         [8]byte
	start     be64
	length    be64
	_         [32]byte
}

const (
	keyFree = 1 << 6 // MLX5_WQE_MKEY_CONTEXT_FREE
	anyQP   = 0xffffff
)

// keyAccess gives the bits of keyContext.access (MLX5_WQE_MKEY_CONTEXT_ACCESS_FLAGS_*).
var keyAccess = [...]struct {
	access Access
	bit    uint8
}{{LocalWrite, 1 << 3}, {RemoteRead, 1 << 4}, {RemoteWrite, 1 << 5}, {RemoteAtomic, 1 << 6}}

// memoryList is one struct mlx5_wqe_umr_klm_seg, which has the shape of a data
// segment, padded to a block.
type memoryList struct {
	first dataSegment
	_     [blockSize - segmentSize]byte
}

func qpnAndTag(qpn uint32, tag uint8) be32 { return toBE32(qpn<<8 | uint32(tag)) }

// putBind binds a type 2 window to a buffer and to the QP.
func putBind(end *cursor, w *Work, qpn uint32) {
	window := &w.Buffers[0]
	*next[umrSegment](end) = umrSegment{
		flags:        umrInline | umrTranslationOffset | umrCheckFree,
		listSegments: toBE16(blockSize / segmentSize),
		changes:      toBE64(changeFree | changeTag | changeQPN | changeLength | changeStart | changeAccess),
	}
	key := next[keyContext](end)
	*key = keyContext{qpnAndTag: qpnAndTag(qpn, uint8(w.NewKey)), start: toBE64(window.Addr), length: toBE64(uint64(window.Len))}
	for _, a := range keyAccess {
		if w.Access&a.access != 0 {
			key.access |= a.bit
		}
	}
	list := next[memoryList](end)
	*list = memoryList{}
	list.first.set(window)
}

// putInvalidate frees the key that the control segment names.
func putInvalidate(end *cursor) {
	*next[umrSegment](end) = umrSegment{
		flags:   umrInline | umrTranslationOffset | umrCheckQPN,
		changes: toBE64(changeFree | changeTag | changeQPN),
	}
	*next[keyContext](end) = keyContext{free: keyFree, qpnAndTag: qpnAndTag(anyQP, 0)}
}
