//go:build !linux

package budget

func canMap(int) bool { return true }
