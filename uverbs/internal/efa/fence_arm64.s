#include "go_asm.h"
#include "textflag.h"

#define OSHLD $1
#define OSHST $2
#define ST $14

// func ringSends(q *SendQueue, posted uint64)
TEXT ·ringSends(SB), NOSPLIT|NOFRAME, $0-16
	MOVD q+0(FP), R0
	MOVD posted+8(FP), R1
	MOVD SendQueue_rung(R0), R2
	MOVD SendQueue_requests+requests_mask(R0), R3
	MOVD SendQueue_requests+requests_free(R0), R4
	MOVD SendQueue_staged(R0), R5
	MOVD SendQueue_llq(R0), R6
	DSB  ST // the payload lands before a WQE that names it

next:
	AND   R3, R2, R7
	MOVHU (R4)(R7<<1), R8
	ADD   R8<<6, R5, R8
	ADD   R7<<6, R6, R7

	// One store a WQE, so that it reaches the adapter in one piece.
	VLD4 (R8), [V0.D2, V1.D2, V2.D2, V3.D2]
	VST4 [V0.D2, V1.D2, V2.D2, V3.D2], (R7)
	ADD  $1, R2
	CMP  R1, R2
	BNE  next

	DSB   ST // the WQEs land before the doorbell does
	MOVD  SendQueue_bell+doorbell_register(R0), R7
	MOVD  R1, SendQueue_rung(R0)
	MOVHU R1, R1
	MOVW  R1, (R7)
	RET

// func fenceToDevice()
TEXT ·fenceToDevice(SB), NOSPLIT|NOFRAME, $0-0
	DMB OSHST
	RET

// func fenceFromDevice()
TEXT ·fenceFromDevice(SB), NOSPLIT|NOFRAME, $0-0
	DMB OSHLD
	RET
