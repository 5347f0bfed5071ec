package pcifn

import "encoding/binary"

var le = binary.LittleEndian

// The configuration space. The registers are those of Linux's pci_regs.h.
const (
	configSize = 4096

	command   = 0x04
	busMaster = 1 << 2

	express       = 0x60 // the capabilities, where a ConnectX has them
	msix          = 0x9c
	gateway       = 0xc0
	deviceControl = express + 0x08
	startReset    = 1 << 15 // PCI_EXP_DEVCTL_BCR_FLR

	// The gateway is the vendor's way into the card's inner address spaces; see mlx5's
	// lib/pci_vsc.c. A driver locks it by writing a ticket to the semaphore.
	// Its status stays zero, which says that the chosen space does not exist.
	gatewaySpace     = gateway + 0x04
	gatewayTicket    = gateway + 0x08
	gatewaySemaphore = gateway + 0x0c

	// meters is the simulator's own: the firmware's counts, for a guest that measures its driver.
	meters = 0xe0
)

type configSpace struct{ bytes, writable [configSize]byte }

func (f *Function) resetConfig() {
	const mellanox, connectX6 = 0x15b3, 0x101b
	link := f.adapter.PCI
	f.config = configSpace{}
	for _, r := range []struct{ offset, value, writable uint32 }{
		{0x00, connectX6<<16 | mellanox, 0},
		{command, 1 << 20, 0x0546},    // the status says that there are capabilities
		{0x08, 0x0207 << 16, 0},       // an InfiniBand controller
		{0x0c, 0, 0xff},               // cache line size
		{0x10, 0x0c, 1<<32 - barSize}, // BAR 0 is prefetchable, and has 64 bits
		{0x14, 0, 0xffffffff},
		{0x2c, 0x0007<<16 | mellanox, 0}, // subsystem
		{0x34, express, 0},
		{0x3c, 0, 0xff}, // no interrupt pin

		{express, 2<<16 | msix<<8 | 0x10, 0},   // an endpoint, version 2
		{express + 0x04, 1<<28 | 1<<15 | 2, 0}, // function level reset, role-based errors, payloads of 512 bytes
		{deviceControl, 0x2810, 0x7fff},
		{express + 0x0c, uint32(link.Max.Lanes<<4 | link.Max.Generation), 0},
		{express + 0x10, uint32(link.Current.Lanes<<4|link.Current.Generation) << 16, 0x00cb},
		{express + 0x2c, 2<<link.Max.Generation - 2, 0}, // every speed up to the best

		{msix, (Vectors-1)<<16 | gateway<<8 | 0x11, 0xc000 << 16},
		{msix + 4, 0x2000, 0}, // the table and the pending bits, in BAR 0
		{msix + 8, 0x3000, 0},

		{gateway, 0x18<<16 | 0x09, 0},
		{gatewaySpace, 0, 0xffff},
		{gatewaySemaphore, 0, 0xffffffff},
	} {
		le.PutUint32(f.config.bytes[r.offset:], r.value)
		le.PutUint32(f.config.writable[r.offset:], r.writable)
	}
	f.bus.Master(false)
}

func (f *Function) readConfig(offset uint64, p []byte) {
	if offset == gatewayTicket {
		ticket := f.config.bytes[gatewayTicket:]
		le.PutUint32(ticket, le.Uint32(ticket)+1)
	}
	counts := f.firmware.Counts()
	for i, n := range []uint32{counts.Commands, counts.Doorbells, counts.Reads} {
		le.PutUint32(f.config.bytes[meters+4*i:], n)
	}
	copy(p, f.config.bytes[offset:])
}

func (f *Function) writeConfig(offset uint64, p []byte) {
	for i, b := range p {
		at := offset + uint64(i)
		if at == deviceControl+1 && b&(startReset>>8) != 0 {
			f.Reset()
			return
		}
		mask := f.config.writable[at]
		f.config.bytes[at] = f.config.bytes[at]&^mask | b&mask
	}
	f.bus.Master(f.config.bytes[command]&busMaster != 0)
}
