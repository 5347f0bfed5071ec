// Package mlx drives ConnectX queues from user space, over plain memory.
//
// A send goes from ring slot ([SendQueue.Send]) to doorbell record to doorbell
// ([SendQueue.Ring]), and comes back as a completion ([CQ.Poll]). Package uverbs
// creates the queues and wraps these calls; its qp.MLX and cq.MLX hand them out
// for direct use, as mlx5dv does.
//
// One goroutine at a time owns a send queue, a receive queue or a CQ, and the
// three owners may differ: the poster publishes the head, the poller the tail.
// Posting and polling allocate nothing and make no system call. They take no lock,
// unless queues share a BlueFlame [Register].
// A posted buffer belongs to the adapter until its completion is polled.
//
// Queues use 64-byte CQEs of version 1. A short message may arrive inside its CQE: see [Locator].
package mlx
