// Package cm connects by IP address or name, through the kernel's connection
// manager (rdma_cm). It works on InfiniBand, on RoCE and on the simulator, and
// its peer may be any program that uses librdmacm.
//
// [DialStream] and [ListenStream] give a net.Conn and a net.Listener. A [Stream]
// outlasts an outage of the fabric by connecting again.
//
// [Dial] and [Listener.Accept] give a [Conn]: a connected RC queue pair, with a
// PD and a CQ of its own. To bring your own, or to post receives first, take two
// steps. [Resolve] and [Listener.Next] say which device reaches the peer; create
// an ordinary QP there, and give it to [Route.Connect] or [Request.Accept].
//
// For datagrams, [Route.Lookup] asks a listener for its UD QP, which it gives
// with [Request.Answer], and [Route.Join] joins a multicast group.
//
// Events need no acknowledgement. Close may be called twice, and does not hang.
// Errors are *[net.OpError]; those of a dial wrap a *[RefusedError] or an
// *[UnreachableError] where the cause lies with the peer or the network.
package cm
