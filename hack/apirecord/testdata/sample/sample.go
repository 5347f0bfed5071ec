package sample

import "example.com/m/sample/internal/inner"

const Most = 4

var Err error

type Work = inner.Work

type Closer interface{ Close() error }

type base struct{ Promoted, Hidden int }

func (base) Name() string { return "" }

type Queue struct {
	*base
	Hidden string `json:"hidden"`
	secret int
}

func Open(name string) (*Queue, error) { return nil, nil }
