package efa

// These are described in fence_amd64.go.

//go:noescape
func ringSends(q *SendQueue, posted uint64)

func fenceToDevice()

func fenceFromDevice()
