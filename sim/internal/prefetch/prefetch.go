// Package prefetch asks the processor to bring memory into its caches, and does not
// wait for it. A large fabric is many times the size of those caches, and a miss costs
// as much as a packet's whole hop. Dozens of prefetches take no longer than one miss.
//
// Nothing is read, so any pointer will do, nil too. But to take the address of a field, Go
// checks the pointer by reading through it, and waits for that. Compare it with nil first.
package prefetch

import "unsafe"

// Value fetches all of *p.
func Value[T any](p *T) { fetch(unsafe.Pointer(p), unsafe.Sizeof(*p)) }

// Fields fetches a struct's fields from one to another, both included.
func Fields[First, Last any](first *First, last *Last) {
	fetch(unsafe.Pointer(first), uintptr(unsafe.Pointer(last))-uintptr(unsafe.Pointer(first))+unsafe.Sizeof(*last))
}

// Bytes fetches n bytes from p on, which may be more than *p has.
func Bytes[T any](p *T, n uintptr) { fetch(unsafe.Pointer(p), n) }

// Start fetches the first element of s.
func Start[T any](s []T) { Value(unsafe.SliceData(s)) }

// Closure fetches what a call of f reads first.
func Closure(f func()) { fetch(*(*unsafe.Pointer)(unsafe.Pointer(&f)), 1) }

// Boxed fetches the start of what the interface variable *i holds.
func Boxed[Interface any](i *Interface) { fetch((*[2]unsafe.Pointer)(unsafe.Pointer(i))[1], 1) }
