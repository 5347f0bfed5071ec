//go:build !linux

package twohosts

func runOn([]int) (undo func(), ok bool) { return func() {}, false }
