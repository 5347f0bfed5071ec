package main

import (
	"bytes"
	"os"
	"strings"
	"testing"
)

func TestGeneratedFilesAreCurrent(t *testing.T) {
	files, err := generate("../../umad/mad")
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range files {
		if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is stale (%v); run go generate ./umad/mad", path, err)
		}
	}
}

func TestAStructMustNameItsSource(t *testing.T) {
	if _, err := parse("struct Bare 1\n A 8\n"); err == nil || !strings.Contains(err.Error(), "Bare names no source") {
		t.Errorf("got %v", err)
	}
}

func TestFieldsMustFillTheStruct(t *testing.T) {
	if _, err := parse("struct Short 2\n A 8\n B 7\n"); err == nil || !strings.Contains(err.Error(), "15 bits") {
		t.Errorf("a missing bit gives %v", err)
	}
}
