// Package sim is an InfiniBand or RoCE fabric in a process: hosts, their kernels,
// ConnectX or EFA adapters, links and switches.
//
// It is no mock of the verbs API. A [Host] takes the ioctls that Linux would
// take and executes the WQEs that an adapter would, so a test that passes here
// has run the code that runs on hardware:
//
//	fabric, err := sim.New(sim.Config{}) // two hosts and a switch
//	defer fabric.Close()
//	dev, err := uverbs.Open(fabric.Host(0), "")
//
// A [Config.Topology] gives other fabrics, whose hosts may have many adapters.
// Tests use package simtest, which also closes the fabric and reports leaks.
// [Fabric.Inject] loses packets, cuts links, kills nodes and fails calls.
//
// # Time
//
// The fabric runs while the program waits: in an empty poll, in a wait, or by
// itself after a millisecond. Nothing completes inside its own post.
//
// A fabric that is made inside a testing/synctest bubble keeps the bubble's
// virtual time, so timeouts cost no waiting and one seed gives one sequence of
// packets. It must be used and closed inside that bubble. Outside one, packets
// move at the processor's speed and protocol timers take their real time.
package sim
