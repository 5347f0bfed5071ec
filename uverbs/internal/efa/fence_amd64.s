#include "go_asm.h"
#include "textflag.h"

// func ringSends(q *SendQueue, posted uint64)
TEXT ·ringSends(SB), NOSPLIT|NOFRAME, $0-16
	MOVQ q+0(FP), DX
	MOVQ posted+8(FP), BX
	MOVQ SendQueue_rung(DX), CX
	MOVQ SendQueue_requests+requests_mask(DX), R8
	MOVQ SendQueue_requests+requests_free(DX), R9
	MOVQ SendQueue_staged(DX), R10
	MOVQ SendQueue_llq(DX), R11
	SFENCE // the payload lands before a WQE that names it

next:
	MOVQ    CX, DI
	ANDQ    R8, DI
	MOVWLZX (R9)(DI*2), SI
	SHLQ    $6, SI
	SHLQ    $6, DI
	ADDQ    R10, SI
	ADDQ    R11, DI

	// The LLQ takes whole WQEs, in ascending 8-byte stores.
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
	INCQ CX
	CMPQ CX, BX
	JNE  next

	SFENCE // the WQEs land before the doorbell does
	MOVQ    SendQueue_bell+doorbell_register(DX), AX
	MOVQ    BX, SendQueue_rung(DX)
	MOVWLZX BX, BX
	MOVL    BX, (AX)
	RET
