#include "textflag.h"

#define OSHLD $1
#define OSHST $2
#define ST $14

// func ringRegister(record *uint32, register, from *byte, value, size uint32)
TEXT ·ringRegister(SB), NOSPLIT|NOFRAME, $0-32
	MOVD  record+0(FP), R0
	MOVD  register+8(FP), R2
	MOVD  from+16(FP), R3
	MOVWU value+24(FP), R1
	MOVWU size+28(FP), R6

	DMB  OSHST // the WQE is whole before the record announces it
	MOVW R1, (R0)
	DSB  ST    // the record lands before the doorbell does

	CMP $8, R6
	BEQ head

block:
	// One store a block, so that the block reaches the adapter in one piece.
	VLD4.P 64(R3), [V0.D2, V1.D2, V2.D2, V3.D2]
	VST4.P [V0.D2, V1.D2, V2.D2, V3.D2], 64(R2)
	SUBS   $64, R6
	BGT    block
	DSB    ST // flush, or a later ring from another core may overtake this one
	RET

head:
	MOVD (R3), R7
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
