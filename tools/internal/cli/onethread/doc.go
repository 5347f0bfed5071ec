// Package onethread is imported by tests that run many commands in virtual time.
// On one thread a step of that time wakes no other, and with fewer collections too
// such a test takes little more than half the CPU time.
//
// It does nothing under the race detector, for the judges or in the VM, where
// goroutines must really run at once.
package onethread
