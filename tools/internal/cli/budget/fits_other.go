//go:build !linux

package budget

func fits(int) bool { return true }
