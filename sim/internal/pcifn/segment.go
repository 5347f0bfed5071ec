package pcifn

import (
	"encoding/binary"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
)

var be = binary.BigEndian

// The registers of struct mlx5_init_seg in Linux's include/linux/mlx5/device.h.
const (
	firmwareRevision  = 0x000
	interfaceRevision = 0x004
	queueAddressHigh  = 0x010
	queueAddressLow   = 0x014 // with the interface's state and the queue's shape
	commandDoorbell   = 0x018
	initializing      = 0x1fc
	healthVersion     = 0x230
	healthSyndrome    = 0x23c
	timerHigh         = 0x1000
	timerLow          = 0x1004
	healthCounter     = 0x1010
)

// The interface's state, as in MLX5_INITIAL_SEG_NIC_INTERFACE_*.
const (
	stateShift, stateMask = 8, 7
	fullDriver, disabled  = 0, 1
)

const (
	commandInterface = 5 // CMD_IF_REV
	internalError    = 1 // MLX5_INITIAL_SEG_HEALTH_SYNDROME_FW_INTERNAL_ERR
	queueAlignment   = 0x1000
)

func (f *Function) readSegment(offset uint64, p []byte) {
	for len(p) > 0 && offset < healthCounter+4 {
		var word [4]byte
		be.PutUint32(word[:], f.register(offset&^3))
		n := copy(p, word[offset%4:])
		offset, p = offset+uint64(n), p[n:]
	}
}

func (f *Function) register(offset uint64) uint32 {
	version, halted := f.adapter.Node.Firmware, f.condition() == fabric.Halted
	switch offset {
	case firmwareRevision:
		return uint32(version.Minor)<<16 | uint32(version.Major)
	case interfaceRevision:
		return commandInterface<<16 | uint32(version.Patch)
	case queueAddressHigh:
		return f.queueHigh
	case queueAddressLow:
		state := uint32(fullDriver)
		if !f.enabled || halted {
			state = disabled
		}
		return uint32(f.queue) | state<<stateShift | logSlots<<4 | logEntrySize
	case initializing:
		if halted { // a driver that tries to recover waits for this bit
			return 1 << 31
		}
	case healthVersion:
		return uint32(version.Major)<<28 | uint32(version.Minor)<<16 | uint32(version.Patch)
	case healthSyndrome:
		if halted {
			return internalError << 16
		}
	case timerHigh:
		cycles, _ := f.adapter.Cycles()
		return uint32(cycles >> 32)
	case timerLow:
		cycles, _ := f.adapter.Cycles()
		return uint32(cycles)
	case healthCounter: // it only has to differ at each look, so an idle card needs no timer
		if !halted {
			f.heartbeat++
		}
		return f.heartbeat & 0xffffff
	}
	return 0
}

func (f *Function) writeRegister(offset uint64, value uint32) {
	switch offset {
	case queueAddressHigh:
		f.queueHigh = value
	case queueAddressLow:
		if value>>stateShift&stateMask != fullDriver { // a fast teardown, or a reset by software
			f.restart()
			return
		}
		f.queue, f.enabled = uint64(f.queueHigh)<<32|uint64(value&^(queueAlignment-1)), true
	case commandDoorbell:
		f.runCommands(value)
	}
}
