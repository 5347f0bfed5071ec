package sim

import "github.com/doorbell-rdma/doorbell/sim/internal/diagnosis"

// Cause is why an operation went wrong. Later versions may add causes. The
// comments say what a [Finding]'s Got and Want hold.
//
// The causes come in six groups, and the documentation of any member shows its
// group: the network ([CauseLinkDown]), congestion ([CausePauseStorm]), a queue pair ([CauseNoReceive]),
// a memory key ([CauseStaleKey]), a wait ([CauseWrongCQ]) and misuse ([CauseBufferChanged]).
type Cause string

// Causes in the network.
const (
	CauseInjected        Cause = Cause(diagnosis.Injected)
	CauseCorrupted       Cause = Cause(diagnosis.Corrupted)
	CauseDeviceFailed    Cause = Cause(diagnosis.DeviceFailed) // or was removed
	CauseLinkDown        Cause = Cause(diagnosis.LinkDown)
	CausePortNotActive   Cause = Cause(diagnosis.PortNotActive)
	CauseNoSubnetManager Cause = Cause(diagnosis.NoSubnetManager)
	CauseNoRoute         Cause = Cause(diagnosis.NoRoute)     // or nobody has the address
	CauseNotRoutable     Cause = Cause(diagnosis.NotRoutable) // RoCE v1 or a link-local address met a router
	CauseHopLimit        Cause = Cause(diagnosis.HopLimit)
	CauseNoSourceGID     Cause = Cause(diagnosis.NoSourceGID)
	CauseNoGRH           Cause = Cause(diagnosis.NoGRH)    // its destination is a virtual function, which needs one
	CauseSLToVL          Cause = Cause(diagnosis.SLToVL)   // Got is the VL that it maps to
	CauseNoWeight        Cause = Cause(diagnosis.NoWeight) // Got is the VL
	CauseNoCredit        Cause = Cause(diagnosis.NoCredit) // Got is the VL
	CausePortMTU         Cause = Cause(diagnosis.PortMTU)  // the payload's size, or on Ethernet the frame's; the limit
	CauseTimeout         Cause = Cause(diagnosis.Timeout)  // nothing was dropped, but no answer came in time
)

// Causes in the congestion of a RoCE network.
const (
	CauseBufferFull    Cause = Cause(diagnosis.BufferFull)    // the bytes that the packet would have made; the limit
	CausePauseStorm    Cause = Cause(diagnosis.PauseStorm)    // Got is the priority, and Port the one that sends the pauses
	CausePFCDeadlock   Cause = Cause(diagnosis.PFCDeadlock)   // Got is the priority, and Port the first of [Finding.Cycle]
	CauseECMPCollision Cause = Cause(diagnosis.ECMPCollision) // Got counts the flows that share Port while an equal one is idle
)

// Causes at a queue pair.
const (
	CauseNoDoorbell     Cause = Cause(diagnosis.NoDoorbell) // the request is in its ring, and the adapter was never told
	CauseNoSuchQP       Cause = Cause(diagnosis.NoSuchQP)   // or it is of another type, or the peer answers another
	CauseQPNotReady     Cause = Cause(diagnosis.QPNotReady)
	CausePKey           Cause = Cause(diagnosis.PKey)           // the packet's; the receiver's
	CauseQKey           Cause = Cause(diagnosis.QKey)           // the packet's; the receiver's
	CauseSequence       Cause = Cause(diagnosis.Sequence)       // the sender's PSN; the receiver's
	CausePathMTU        Cause = Cause(diagnosis.PathMTU)        // the packet's payload; the receiver's path MTU
	CauseNoReceive      Cause = Cause(diagnosis.NoReceive)      // Got counts the RNR NAKs that the QP has had
	CauseShortReceive   Cause = Cause(diagnosis.ShortReceive)   // the bytes that had come; the room
	CauseTooLong        Cause = Cause(diagnosis.TooLong)        // its length; the limit
	CauseNoAH           Cause = Cause(diagnosis.NoAH)           // on EFA: the request's is closed, or the target of a read or write has none for the sender
	CauseInvalidRequest Cause = Cause(diagnosis.InvalidRequest) // any other that the receiver does not serve
	CauseCQOverrun      Cause = Cause(diagnosis.CQOverrun)      // Want is the size of the ring
)

// Causes in a memory key, which is a [Finding]'s Key.
const (
	CauseUnknownKey   Cause = Cause(diagnosis.UnknownKey)
	CauseStaleKey     Cause = Cause(diagnosis.StaleKey)   // its region is closed, or its window is not bound
	CauseForeignKey   Cause = Cause(diagnosis.ForeignKey) // of another PD, or a window bound to another QP
	CauseMissingRight Cause = Cause(diagnosis.MissingRight)
	CauseOutOfRange   Cause = Cause(diagnosis.OutOfRange)
	CauseMemoryGone   Cause = Cause(diagnosis.MemoryGone) // unmapped or write-protected while it was registered
	CauseBadWindow    Cause = Cause(diagnosis.BadWindow)  // it cannot be bound or invalidated so
)

// Causes of a wait that gets nothing. The first two need [CheckWaiters].
const (
	CauseUnsignaled Cause = Cause(diagnosis.Unsignaled) // the request succeeded, and raises no completion
	CauseWrongCQ    Cause = Cause(diagnosis.WrongCQ)    // Got counts the completions in the other CQ, if it is on this adapter
	CauseMutex      Cause = Cause(diagnosis.Mutex)      // Got counts the goroutines that wait for one; CreatedAt is where one does
)

// Misuse, each with the one of the [Checks] that finds it.
const (
	CauseBufferChanged Cause = Cause(diagnosis.BufferChanged) // CheckBuffers
	CauseMRInUse       Cause = Cause(diagnosis.MRInUse)       // CheckMRs
	CauseCQDepth       Cause = Cause(diagnosis.CQDepth)       // CheckCQDepth: the completions; the depth asked for
	CauseAsleep        Cause = Cause(diagnosis.Asleep)        // CheckWaiters: Got counts the completions
	CauseMalformedWQE  Cause = Cause(diagnosis.MalformedWQE)  // CheckRings: the field's value; the right one, if there is one
	CauseBadDoorbell   Cause = Cause(diagnosis.BadDoorbell)   // CheckRings: likewise
	CauseBadAttribute  Cause = Cause(diagnosis.BadAttribute)  // CheckRings: one that Linux accepts, and changes in silence
)
