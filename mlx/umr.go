package mlx

// A UMR WQE rewrites a memory key: a UMR control segment says which fields of
// the key context that follows it apply. A bind ends with a block that names the memory.
const (
	umrControlSize = 48
	bindSize       = segmentSize + umrControlSize + 2*blockSize

	umrInline            = 1 << 7
	umrCheckFree         = 1 << 5
	umrTranslationOffset = 1 << 4
	umrCheckQPN          = 1 << 3

	changeLen    = 1 << 0
	changeStart  = 1 << 6
	changeKey    = 1 << 13
	changeQPN    = 1 << 14
	changeAccess = 0xf << 18
	changeFree   = 1 << 29

	keyFree = 1 << 6
)

var keyAccess = [...]struct {
	access Access
	bit    byte
}{{LocalWrite, 1 << 3}, {RemoteRead, 1 << 4}, {RemoteWrite, 1 << 5}, {RemoteAtomic, 1 << 6}}

func putUMR(w *Work, qpn uint32, at *cursor) {
	var control [umrControlSize]byte
	var key, memory block
	if w.Op == OpInvalidate {
		control[0] = umrInline | umrTranslationOffset | umrCheckQPN
		be.PutUint64(control[8:], changeFree|changeKey|changeQPN)
		key[0] = keyFree
		be.PutUint32(key[4:], 0xffffff00)
		at.write(control[:])
		at.write(key[:])
		return
	}
	window := &w.Buffers[0]
	control[0] = umrInline | umrTranslationOffset | umrCheckFree
	be.PutUint16(control[4:], blockSize/segmentSize) // the size of the memory list
	be.PutUint64(control[8:], changeFree|changeKey|changeQPN|changeLen|changeStart|changeAccess)
	for _, a := range keyAccess {
		if w.Access&a.access != 0 {
			key[2] |= a.bit
		}
	}
	be.PutUint32(key[4:], qpn<<8|w.NewKey&0xff)
	be.PutUint64(key[16:], window.Addr)
	be.PutUint64(key[24:], uint64(window.Len))
	window.put((*segment)(memory[:]))
	at.write(control[:])
	at.write(key[:])
	at.write(memory[:])
}
