package main

import (
	"strings"
	"testing"
)

func TestRecord(t *testing.T) {
	const want = `sample.Closer type interface
sample.Closer.Close method func() error
sample.Err var error
sample.Most const untyped int = 4
sample.Open func(name string) (*Queue, error)
sample.Queue type struct
sample.Queue.Hidden field string json:"hidden"
sample.Queue.Name method func() string
sample.Queue.Promoted field int
sample.Work type struct
sample.Work.ID field uint64
sample.Work.Reset pointer method func()`
	lines, err := record("testdata")
	if got := strings.Join(lines, "\n"); err != nil || got != want {
		t.Errorf("%v:\n%s", err, got)
	}
}
