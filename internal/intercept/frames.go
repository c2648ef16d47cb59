package intercept

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// A frameHeader reads the header of a frame, and tells the length of its payload.
type frameHeader func(src io.Reader) (header []byte, length uint64, err error)

// A frameMasker masks each frame of a stream by itself. A peer waits for the
// whole of a frame, so its last bytes cannot wait for the next.
type frameMasker struct {
	next    frameHeader
	src     io.Reader
	header  []byte // not yet returned
	left    int64  // of the payload, not yet read
	payload masker
}

func maskFrames(src io.Reader, f forms, next frameHeader) io.Reader {
	m := &frameMasker{next: next, src: src}
	m.payload = masker{forms: f, src: readerFunc(m.readPayload), err: io.EOF}
	return m
}

func (m *frameMasker) Read(p []byte) (int, error) {
	for len(m.header) == 0 {
		n, err := m.payload.Read(p)
		switch {
		case !errors.Is(err, io.EOF):
			return n, err
		case n > 0 || len(p) == 0:
			return n, nil
		}
		header, length, err := m.next(m.src)
		if err != nil {
			return 0, err
		}
		m.header, m.left, m.payload.err = header, int64(min(length, math.MaxInt64)), nil
	}
	n := copy(p, m.header)
	m.header = m.header[n:]
	return n, nil
}

func (m *frameMasker) readPayload(p []byte) (n int, err error) {
	if m.left > 0 {
		n, err = m.src.Read(p[:min(int64(len(p)), m.left)])
	}
	if m.left -= int64(n); m.left == 0 {
		return n, io.EOF
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

var errScrambled = errors.New("a compressed or scrambled message cannot be searched for secrets")

// webSocketHeader follows RFC 6455, section 5.2.
func webSocketHeader(src io.Reader) ([]byte, uint64, error) {
	const extensionBits, maskBit, length16, length64 = 0x70, 0x80, 126, 127
	header := make([]byte, 2, 10)
	if _, err := io.ReadFull(src, header); err != nil {
		return nil, 0, err
	}
	switch {
	case header[0]&extensionBits != 0 || header[1]&maskBit != 0:
		return nil, 0, errScrambled
	case header[1] == length16:
		_, err := io.ReadFull(src, header[2:4])
		return header[:4], uint64(binary.BigEndian.Uint16(header[2:4])), err
	case header[1] == length64:
		_, err := io.ReadFull(src, header[2:10])
		return header[:10], binary.BigEndian.Uint64(header[2:10]), err
	}
	return header, uint64(header[1]), nil
}

// grpcHeader reads the flag for compression, and the length.
func grpcHeader(src io.Reader) ([]byte, uint64, error) {
	header := make([]byte, 5)
	if _, err := io.ReadFull(src, header); err != nil {
		return nil, 0, err
	}
	if header[0] != 0 {
		return nil, 0, errScrambled
	}
	return header, uint64(binary.BigEndian.Uint32(header[1:])), nil
}
