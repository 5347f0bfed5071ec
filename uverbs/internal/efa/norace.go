//go:build !race

package efa

const raceDetector = false
