// Package uverbs is the verbs API, for ConnectX adapters (mlx5), AWS EFA, soft-RoCE
// (rxe) and the simulator.
//
// [Open] a [Device]; make a [PD], register memory as an [MR], and create a [CQ]
// and a [QP]; swap [Endpoint]s with the peer and [QP.Connect]; then post work
// and take its [Completion]s from the CQ. A QP needs its SendCQ; every other
// field of those configs has a default. EFA has no connections: use [SRD] and [QP.Destination].
//
// # Owners
//
// One goroutine at a time owns a QP's send queue, its receive queue, an SRQ or a
// CQ, and the owners may differ. Everything else, Close included, is safe for
// concurrent use. On mlx5 and EFA, the usual post and poll take no lock, allocate
// nothing and make no system call. A posted buffer belongs to the adapter until its
// completion has been polled.
//
// # Lifetimes
//
// Close is idempotent, wakes waiters, and first closes whatever depends on the
// object, so closing the Device is enough. Later calls fail with [ErrClosed].
// What is dropped without Close stays valid and leaks, since a peer may still
// hold its key.
//
// # Errors
//
// A failed call returns an [*Error], through which errors.Is finds the errno. A
// failed work request is a Completion with a [Status]; see [Completion.Err].
package uverbs
