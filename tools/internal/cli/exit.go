package cli

import (
	"errors"
	"fmt"
)

const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130 // as a shell reports SIGINT
)

type exitError struct {
	code  int
	err   error
	usage bool
	file  bool
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit status %d", e.code)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// Usagef returns an error that blames the command line, with exit code 2.
func Usagef(format string, args ...any) error {
	return &exitError{code: exitUsage, err: fmt.Errorf(format, args...), usage: true}
}

// Exit returns an error that ends the command with this code. If err is nil,
// nothing is printed.
func Exit(code int, err error) error { return &exitError{code: code, err: err} }

// FileError marks a failure that is about a file, so that the frame does not blame
// a missing device for it.
func FileError(err error) error { return &exitError{code: exitFailure, err: err, file: true} }

// alsoFailed adds the failure of a flag's file, if any, to a command's own outcome.
func alsoFailed(err error, flag string, failure error) error {
	if failure == nil {
		return err
	}
	failure = fmt.Errorf("%s: %w", flag, failure)
	if exit, ok := errors.AsType[*exitError](err); ok && exit.err == nil { // which would silence it
		return Exit(exit.code, failure)
	}
	return errors.Join(err, failure)
}
