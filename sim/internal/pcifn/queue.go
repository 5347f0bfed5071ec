package pcifn

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/firmware"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
)

// An entry of the command queue is Linux's struct mlx5_cmd_layout. It holds the
// first bytes of a command and of its reply, and points to mailboxes for the rest.
const (
	logSlots, logEntrySize = 5, 6
	entrySize              = 1 << logEntrySize

	entryType, entryInLength, entryInMailbox, entryIn = 0, 4, 8, 16
	entryOut, entryOutMailbox, entryOutLength         = 32, 48, 56
	entryToken, entryStatus                           = 60, 63

	inlineSize  = 16
	leastLength = 8 // an opcode or a status, with its modifier or syndrome
	overPCI     = 7 // MLX5_PCI_CMD_XPORT
	ownedByCard = 1
)

// A mailbox is a chain of struct mlx5_cmd_prot_block.
const (
	blockData, blockSize, blockAlignment = 512, 576, 1024
	blockNext, blockNumber, blockToken   = 560, 568, 573
)

// delivery says whether a command reached the firmware, as MLX5_CMD_DELIVERY_STAT_* does.
type delivery uint8

const (
	delivered      delivery = 0x0
	badToken       delivery = 0x2
	badBlockNumber delivery = 0x3
	badOutPointer  delivery = 0x4
	badInPointer   delivery = 0x5
	badInLength    delivery = 0x7
	badOutLength   delivery = 0x8
	badType        delivery = 0x10
)

// runCommands runs the entries whose bits are set.
func (f *Function) runCommands(slots uint32) {
	if !f.enabled {
		return
	}
	for slot := range 1 << logSlots {
		if slots>>slot&1 == 0 {
			continue
		}
		address := f.queue + uint64(slot)*entrySize
		if err := f.runEntry(slot, address); err != nil {
			f.bus.Log(fmt.Sprintf("cannot reach the command queue at %#x; the guest's memory must be shared, as with QEMU's share=on", address))
			return
		}
	}
}

func (f *Function) runEntry(slot int, address uint64) error {
	var entry [entrySize]byte
	if err := f.bus.Memory.Read(address, entry[:]); err != nil || entry[entryStatus]&ownedByCard == 0 {
		return err
	}
	entry[entryStatus] = byte(f.deliver(entry[:])) << 1
	if err := f.bus.Memory.Write(address+entryOut, entry[entryOut:][:inlineSize]); err != nil {
		return err
	}
	// The last word hands the entry back, so the reply must be visible before it.
	if err := f.bus.Memory.Store32(address+entryToken, memory.BigEndian(be.Uint32(entry[entryToken:]))); err != nil {
		return err
	}
	f.firmware.Completed(slot)
	return nil
}

// deliver checks both mailboxes first, so that a command whose reply has nowhere to go does nothing.
func (f *Function) deliver(entry []byte) delivery {
	inLength, outLength := be.Uint32(entry[entryInLength:]), be.Uint32(entry[entryOutLength:])
	switch {
	case entry[entryType] != overPCI:
		return badType
	case inLength < leastLength || inLength > firmware.MaxCommandSize:
		return badInLength
	case outLength < leastLength || outLength > firmware.MaxCommandSize:
		return badOutLength
	}
	in := append([]byte(nil), entry[entryIn:][:inlineSize]...)
	status := f.walk(be.Uint64(entry[entryInMailbox:]), inLength, entry[entryToken], badInPointer, func(_ uint64, data []byte) {
		in = append(in, data...)
	})
	if status != delivered {
		return status
	}
	var outBlocks []uint64
	status = f.walk(be.Uint64(entry[entryOutMailbox:]), outLength, entry[entryToken], badOutPointer, func(address uint64, _ []byte) {
		outBlocks = append(outBlocks, address)
	})
	if status != delivered {
		return status
	}

	out := make([]byte, outLength)
	f.firmware.Execute(in[:inLength:inLength], out)
	out = out[copy(entry[entryOut:][:inlineSize], out):]
	for _, address := range outBlocks {
		n := min(len(out), blockData)
		if f.bus.Memory.Write(address, out[:n]) != nil {
			return badOutPointer
		}
		out = out[n:]
	}
	return delivered
}

// walk visits the blocks that a message of that length needs. Their numbers count up, so a chain cannot loop.
func (f *Function) walk(address uint64, length uint32, token byte, badPointer delivery, visit func(address uint64, data []byte)) delivery {
	var block [blockSize]byte
	for number := uint32(0); inlineSize+number*blockData < length; number++ {
		switch {
		case address == 0 || address%blockAlignment != 0 || f.bus.Memory.Read(address, block[:]) != nil:
			return badPointer
		case be.Uint32(block[blockNumber:]) != number:
			return badBlockNumber
		case block[blockToken] != token:
			return badToken
		}
		visit(address, block[:blockData])
		address = be.Uint64(block[blockNext:])
	}
	return delivered
}
