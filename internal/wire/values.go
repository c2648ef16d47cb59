package wire

import (
	"encoding/base64"
	"errors"
	"syscall"
)

// Error is an error that crosses the wire with its errno.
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

// Text is a string that arrives byte for byte. JSON would replace the invalid
// UTF-8 that paths, arguments and variables may hold.
type Text string

// MarshalText implements encoding.TextMarshaler.
func (t Text) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, []byte(t)), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Text) UnmarshalText(encoded []byte) error {
	decoded, err := base64.StdEncoding.AppendDecode(nil, encoded)
	*t = Text(decoded)
	return err
}

// Convert turns a list of strings into Texts, or back.
func Convert[To, From ~string](list []From) []To {
	converted := make([]To, len(list))
	for i, s := range list {
		converted[i] = To(s)
	}
	return converted
}
