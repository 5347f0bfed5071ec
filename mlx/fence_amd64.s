#include "textflag.h"

// func ringRegister(record *uint32, register, from *byte, value, size uint32)
TEXT ·ringRegister(SB), NOSPLIT|NOFRAME, $0-32
	MOVQ record+0(FP), AX
	MOVQ register+8(FP), DI
	MOVQ from+16(FP), SI
	MOVL value+24(FP), BX
	MOVL size+28(FP), CX

	MOVL BX, (AX)
	SFENCE // the record lands before the doorbell does

	CMPL CX, $8
	JEQ  head

block:
	// BlueFlame takes whole blocks, in ascending 8-byte stores.
	MOVQ 0(SI), AX
	MOVQ AX, 0(DI)
	MOVQ 8(SI), AX
	MOVQ AX, 8(DI)
	MOVQ 16(SI), AX
	MOVQ AX, 16(DI)
	MOVQ 24(SI), AX
	MOVQ AX, 24(DI)
	MOVQ 32(SI), AX
	MOVQ AX, 32(DI)
	MOVQ 40(SI), AX
	MOVQ AX, 40(DI)
	MOVQ 48(SI), AX
	MOVQ AX, 48(DI)
	MOVQ 56(SI), AX
	MOVQ AX, 56(DI)
	ADDQ $64, DI
	ADDQ $64, SI
	SUBL $64, CX
	JGT  block
	SFENCE // flush this core's buffer, or a later ring from another core may overtake it
	RET

head:
	MOVQ (SI), AX
	MOVQ AX, (DI)
	SFENCE
	RET
