//go:build !linux

package simrun

import "os"

// No program runs on this system; the bridge says so.

func catchSignals() (_ <-chan os.Signal, stop func()) { return nil, func() {} }

func inheritedFiles() []*os.File { return nil }

func findProgram(string) error { return nil }
