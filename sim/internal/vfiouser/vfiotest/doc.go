// Package vfiotest plays QEMU's side of vfio-user, for tests on Linux. It shares
// no code with the server.
package vfiotest
