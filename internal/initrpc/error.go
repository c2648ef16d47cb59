package initrpc

import (
	"errors"
	"syscall"
)

func init() { Register(&Error{}) }

// Error is an error that keeps its errno. It may be a message, or a field of one.
type Error struct {
	Message string
	Errno   syscall.Errno
}

// NewError returns err as an Error, or nil for nil.
func NewError(err error) *Error {
	if err == nil {
		return nil
	}
	e := &Error{Message: err.Error()}
	errors.As(err, &e.Errno)
	return e
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the errno, if the error had one.
func (e *Error) Unwrap() error {
	if e.Errno == 0 {
		return nil
	}
	return e.Errno
}

// OrNil returns e as an error. A nil *Error would otherwise make an error that is not nil.
func (e *Error) OrNil() error {
	if e == nil {
		return nil
	}
	return e
}
