package initrpc

import (
	"encoding"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
)

// Both ends are the same program, so a value crosses as its fields in order, with no names: numbers
// and lengths as varints, strings byte for byte. JSON and gob first study each type, which in a new
// process costs each start a millisecond; JSON would also replace the invalid UTF-8 that paths may hold.
//
// An empty slice or map arrives as nil. A struct has only exported fields, at least one, or else
// starts with an unexported one and marshals itself.

var errMalformed = errors.New("malformed message")

func isOpaque(v reflect.Value) bool { return v.Kind() == reflect.Struct && !v.Field(0).CanInterface() }

func appendBytes[T string | []byte](b []byte, data T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(data))), data...)
}

func appendFlag(b []byte, set bool) []byte {
	if set {
		return append(b, 1)
	}
	return append(b, 0)
}

func encode(b []byte, v reflect.Value) []byte {
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		return appendFlag(b, v.Bool())
	case v.CanInt():
		return binary.AppendUvarint(b, uint64(v.Int()))
	case v.CanUint():
		return binary.AppendUvarint(b, v.Uint())
	case kind == reflect.String:
		return appendBytes(b, v.String())
	case kind == reflect.Pointer:
		if b = appendFlag(b, !v.IsNil()); !v.IsNil() {
			b = encode(b, v.Elem())
		}
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return appendBytes(b, v.Bytes())
	case kind == reflect.Slice || kind == reflect.Array:
		if kind == reflect.Slice {
			b = binary.AppendUvarint(b, uint64(v.Len()))
		}
		for i := range v.Len() {
			b = encode(b, v.Index(i))
		}
	case kind == reflect.Map:
		b = binary.AppendUvarint(b, uint64(v.Len()))
		for key, value := range v.Seq2() {
			b = encode(encode(b, key), value)
		}
	case isOpaque(v):
		data, _ := v.Interface().(encoding.BinaryMarshaler).MarshalBinary() // those of netip never fail
		return appendBytes(b, data)
	case kind == reflect.Struct:
		for i := range v.NumField() {
			b = encode(b, v.Field(i))
		}
	default:
		panic(fmt.Sprint("wire cannot carry ", v.Type()))
	}
	return b
}

// decode fills the zero value v from all of b.
func decode(b []byte, v reflect.Value) error {
	d := decoder{rest: b}
	if d.value(v); d.failed || len(d.rest) > 0 {
		return errMalformed
	}
	return nil
}

// Once it has failed, a decoder reads only zeros.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) fail() { d.rest, d.failed = nil, true }

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// length can be checked, since every element takes at least a byte.
func (d *decoder) length() int {
	n := d.number()
	if n > uint64(len(d.rest)) {
		d.fail()
		return 0
	}
	return int(n)
}

func (d *decoder) bytes() (data []byte) {
	if n := d.length(); n > 0 {
		data, d.rest = d.rest[:n:n], d.rest[n:]
	}
	return data
}

func (d *decoder) value(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		v.SetBool(d.number() != 0)
	case v.CanInt():
		v.SetInt(int64(d.number()))
	case v.CanUint():
		v.SetUint(d.number())
	case kind == reflect.String:
		v.SetString(string(d.bytes()))
	case kind == reflect.Pointer:
		if d.number() != 0 {
			v.Set(reflect.New(v.Type().Elem()))
			d.value(v.Elem())
		}
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		v.SetBytes(d.bytes())
	case kind == reflect.Slice || kind == reflect.Array:
		if kind == reflect.Slice {
			n := d.length()
			v.Grow(n)
			v.SetLen(n)
		}
		for i := range v.Len() {
			d.value(v.Index(i))
		}
	case kind == reflect.Map:
		for range d.length() {
			if v.IsNil() {
				v.Set(reflect.MakeMap(v.Type()))
			}
			key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			d.value(key)
			d.value(value)
			v.SetMapIndex(key, value)
		}
	case isOpaque(v):
		if v.Addr().Interface().(encoding.BinaryUnmarshaler).UnmarshalBinary(d.bytes()) != nil {
			d.fail()
		}
	default:
		for i := range v.NumField() {
			d.value(v.Field(i))
		}
	}
}
