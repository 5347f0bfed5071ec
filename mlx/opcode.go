package mlx

import "fmt"

// Opcode is the operation in a send WQE's control segment.
type Opcode uint8

// The WQE opcodes that this package writes.
const (
	OpcodeSendInv     Opcode = 0x01
	OpcodeWrite       Opcode = 0x08
	OpcodeWriteImm    Opcode = 0x09
	OpcodeSend        Opcode = 0x0a
	OpcodeSendImm     Opcode = 0x0b
	OpcodeRead        Opcode = 0x10
	OpcodeCompareSwap Opcode = 0x11
	OpcodeFetchAdd    Opcode = 0x12
	OpcodeUMR         Opcode = 0x25
)

var opcodeNames = map[Opcode]string{
	0x00: "NOP", OpcodeSendInv: "SEND_INVAL", OpcodeWrite: "RDMA_WRITE", OpcodeWriteImm: "RDMA_WRITE_IMM",
	OpcodeSend: "SEND", OpcodeSendImm: "SEND_IMM", 0x0e: "TSO", OpcodeRead: "RDMA_READ",
	OpcodeCompareSwap: "ATOMIC_CS", OpcodeFetchAdd: "ATOMIC_FA", 0x14: "ATOMIC_MASKED_CS", 0x15: "ATOMIC_MASKED_FA",
	0x19: "FMR", 0x1b: "LOCAL_INVAL", 0x1f: "CONFIG_CMD", 0x20: "SET_PSV", OpcodeUMR: "UMR",
	0x28: "TAG_MATCHING", 0x2c: "FLOW_TBL_ACCESS", 0x2f: "MMO",
}

func (o Opcode) String() string { return nameIn(opcodeNames, o) }

// CQEOpcode is the kind of a CQE, in the high half of its last byte.
type CQEOpcode uint8

// The CQE opcodes.
const (
	CQERequester      CQEOpcode = 0
	CQERecvWriteImm   CQEOpcode = 1
	CQERecv           CQEOpcode = 2
	CQERecvImm        CQEOpcode = 3
	CQERecvInv        CQEOpcode = 4
	CQEResize         CQEOpcode = 5
	CQERequesterError CQEOpcode = 13
	CQEResponderError CQEOpcode = 14
	CQEInvalid        CQEOpcode = 15
)

var cqeOpcodeNames = map[CQEOpcode]string{
	CQERequester: "requester", CQERecvWriteImm: "responder write with immediate", CQERecv: "responder send",
	CQERecvImm: "responder send with immediate", CQERecvInv: "responder send with invalidate",
	CQEResize: "resize", 6: "no packet", 12: "signature error",
	CQERequesterError: "requester error", CQEResponderError: "responder error", CQEInvalid: "invalid",
}

func (o CQEOpcode) String() string { return nameIn(cqeOpcodeNames, o) }

// Syndrome is the adapter's code for a failure, in an error CQE.
type Syndrome uint8

var syndromeStatus = map[Syndrome]Status{
	0x01: LocalLengthError, 0x02: LocalQPError, 0x04: LocalProtectionError, 0x05: Flushed, 0x06: BindError,
	0x10: BadResponse, 0x11: LocalAccessError, 0x12: RemoteInvalidRequest, 0x13: RemoteAccessError,
	0x14: RemoteOperationError, 0x15: RetryExceeded, 0x16: RNRRetryExceeded, 0x22: RemoteAborted,
}

// Status returns the verbs status of s, which is GeneralError if s is unassigned.
func (s Syndrome) Status() Status {
	if status, ok := syndromeStatus[s]; ok {
		return status
	}
	return GeneralError
}

func nameIn[T ~uint8](names map[T]string, code T) string {
	if name, ok := names[code]; ok {
		return name
	}
	return fmt.Sprintf("unknown(%#02x)", uint8(code))
}
