#include "textflag.h"

#define OSHLD $1
#define OSHST $2
#define ST $14

// func ringRegister(record *uint32, value uint32, register, ring *byte, offset, mask, size uint32)
TEXT ·ringRegister(SB), NOSPLIT|NOFRAME, $0-44
	MOVD  record+0(FP), R0
	MOVWU value+8(FP), R1
	MOVD  register+16(FP), R2
	MOVD  ring+24(FP), R3
	MOVWU offset+32(FP), R4
	MOVWU mask+36(FP), R5
	MOVWU size+40(FP), R6

	DMB  OSHST // the WQE is whole before the record announces it
	MOVW R1, (R0)
	DSB  ST    // the record lands before the doorbell does

	CMP $8, R6
	BEQ head

block:
	// One store a block, so that the block reaches the adapter in one piece.
	ADD    R4, R3, R7
	VLD4   (R7), [V0.D2, V1.D2, V2.D2, V3.D2]
	VST4.P [V0.D2, V1.D2, V2.D2, V3.D2], 64(R2)
	ADD    $64, R4
	AND    R5, R4
	SUBS   $64, R6
	BGT    block
	DSB    ST // flush, or a later ring from another core may overtake this one
	RET

head:
	MOVD (R3)(R4), R7
	MOVD R7, (R2)
	DSB  ST
	RET

// func fenceFromDevice()
TEXT ·fenceFromDevice(SB), NOSPLIT|NOFRAME, $0-0
	DMB OSHLD
	RET

// func fenceToDevice()
TEXT ·fenceToDevice(SB), NOSPLIT|NOFRAME, $0-0
	DMB OSHST
	RET
