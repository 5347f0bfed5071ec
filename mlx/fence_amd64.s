#include "textflag.h"

// func ringRegister(record *uint32, value uint32, register, ring *byte, offset, mask, size uint32)
TEXT ·ringRegister(SB), NOSPLIT|NOFRAME, $0-44
	MOVQ record+0(FP), AX
	MOVL value+8(FP), BX
	MOVQ register+16(FP), DI
	MOVQ ring+24(FP), SI
	MOVL offset+32(FP), DX
	MOVL mask+36(FP), R8
	MOVL size+40(FP), CX

	MOVL BX, (AX)
	SFENCE // the record lands before the doorbell does

	CMPL CX, $8
	JEQ  head

block:
	// BlueFlame takes whole blocks, in ascending 8-byte stores.
	MOVQ 0(SI)(DX*1), AX
	MOVQ AX, 0(DI)
	MOVQ 8(SI)(DX*1), AX
	MOVQ AX, 8(DI)
	MOVQ 16(SI)(DX*1), AX
	MOVQ AX, 16(DI)
	MOVQ 24(SI)(DX*1), AX
	MOVQ AX, 24(DI)
	MOVQ 32(SI)(DX*1), AX
	MOVQ AX, 32(DI)
	MOVQ 40(SI)(DX*1), AX
	MOVQ AX, 40(DI)
	MOVQ 48(SI)(DX*1), AX
	MOVQ AX, 48(DI)
	MOVQ 56(SI)(DX*1), AX
	MOVQ AX, 56(DI)
	ADDQ $64, DI
	ADDL $64, DX
	ANDL R8, DX
	SUBL $64, CX
	JGT  block
	SFENCE // flush this core's buffer, or a later ring from another core may overtake it
	RET

head:
	MOVQ (SI)(DX*1), AX
	MOVQ AX, (DI)
	SFENCE
	RET

// func fenceFromDevice()
TEXT ·fenceFromDevice(SB), NOSPLIT|NOFRAME, $0-0
	LFENCE
	RET
