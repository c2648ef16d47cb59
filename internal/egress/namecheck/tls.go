package namecheck

import (
	"errors"
	"slices"

	"golang.org/x/crypto/cryptobyte"
)

// Numbers from RFC 8446.
const (
	recordHeader = 5
	maxRecord    = 1 << 14

	recordChangeCipher = 20
	recordAlert        = 21
	recordHandshake    = 22
	recordData         = 23

	messageHeader   = 4
	typeClientHello = 1
	typeServerHello = 2

	extensionServerName = 0

	// helloRetryRandom marks a ServerHello as a HelloRetryRequest.
	helloRetryRandom = "\xcf\x21\xad\x74\xe5\x9a\x61\x11\xbe\x1d\x8c\x02\x1e\x65\xb8\x91" +
		"\xc2\xa2\x11\x16\x7a\xbb\x8c\x5e\x07\x9e\x09\xe2\xc8\xa8\x33\x9c"
)

var (
	errHello      = errors.New("its TLS hello is malformed")
	errHelloNames = errors.New("its TLS hello repeats an extension or names several servers")
)

func recordLength(header []byte) int { return int(header[3])<<8 | int(header[4]) }

// clientHello reads the records that together hold exactly one ClientHello.
func clientHello(c *Checker, s *side, data []byte) (int, error) {
	for {
		rest := data[s.scanned:]
		if len(rest) > 0 && rest[0] != recordHandshake || len(rest) > 1 && rest[1] != 3 {
			return 0, errHello
		}
		if len(rest) < recordHeader {
			return 0, nil
		}
		length := recordLength(rest)
		if length == 0 || length > maxRecord || len(data) > recordHeader && data[recordHeader] != typeClientHello {
			return 0, errHello
		}
		if len(rest) < recordHeader+length {
			return 0, nil
		}
		c.helloBytes = append(c.helloBytes, rest[recordHeader:][:length]...)
		s.scanned += recordHeader + length

		message := c.helloBytes
		if len(message) < messageHeader {
			continue
		}
		size := messageHeader + (int(message[1])<<16 | int(message[2])<<8 | int(message[3]))
		switch {
		case size > maxHead:
			return 0, errTooLong
		case len(message) > size:
			return 0, errHello // the surplus could be the start of another hello
		case len(message) == size:
			c.helloBytes = nil
			name, err := serverName(message[messageHeader:])
			if err != nil {
				return 0, err
			}
			s.step = clientRecord
			return s.scanned, c.judge(Claim{Protocol: TLS, Host: name})
		}
	}
}

// clientRecord follows the client until the server has accepted a hello. Up to
// then the only handshake message it can send is another ClientHello, which
// may come behind a ChangeCipherSpec or early data.
func clientRecord(c *Checker, s *side, data []byte) (int, error) {
	switch data[0] {
	case recordHandshake:
		return clientHello(c, s, data)
	case recordChangeCipher, recordAlert, recordData:
		if len(data) < recordHeader {
			return 0, nil
		}
		s.skip = int64(recordLength(data))
		return recordHeader, nil
	}
	return 0, errHello
}

// serverRecord waits for a ServerHello that does not ask for another hello.
func serverRecord(c *Checker, s *side, data []byte) (int, error) {
	const randomAt = recordHeader + messageHeader + 2
	const randomEnd = randomAt + len(helloRetryRandom)
	if len(data) < recordHeader {
		return 0, nil
	}
	if data[0] < recordChangeCipher || data[0] > recordHandshake || data[1] != 3 {
		return 0, errHello
	}
	if data[0] == recordHandshake {
		if recordHeader+recordLength(data) < randomEnd {
			return 0, errHello
		}
		if len(data) < randomEnd {
			return 0, nil
		}
		if data[recordHeader] != typeServerHello {
			return 0, errHello
		}
		if string(data[randomAt:randomEnd]) != helloRetryRandom {
			c.release()
			return len(data), nil
		}
	}
	s.skip = int64(recordLength(data))
	return recordHeader, nil
}

// serverName returns the name in the body of a ClientHello, or "" if it has none.
func serverName(hello cryptobyte.String) (string, error) {
	var ignored, extensions cryptobyte.String
	if !hello.Skip(2+32) || // version, random
		!hello.ReadUint8LengthPrefixed(&ignored) || // session
		!hello.ReadUint16LengthPrefixed(&ignored) || // cipher suites
		!hello.ReadUint8LengthPrefixed(&ignored) { // compression methods
		return "", errHello
	}
	if hello.Empty() {
		return "", nil
	}
	if !hello.ReadUint16LengthPrefixed(&extensions) || !hello.Empty() {
		return "", errHello
	}
	var name cryptobyte.String
	kinds := make([]uint16, 0, 32)
	for !extensions.Empty() {
		var kind uint16
		var body, list cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&body) {
			return "", errHello
		}
		kinds = append(kinds, kind)
		if kind != extensionServerName {
			continue
		}
		var nameType uint8
		if !body.ReadUint16LengthPrefixed(&list) || !body.Empty() ||
			!list.ReadUint8(&nameType) || nameType != 0 ||
			!list.ReadUint16LengthPrefixed(&name) || name.Empty() {
			return "", errHello
		}
		if !list.Empty() {
			return "", errHelloNames
		}
	}
	slices.Sort(kinds)
	if count := len(kinds); len(slices.Compact(kinds)) != count {
		return "", errHelloNames
	}
	if !isHostName(name) && !isIPv6(name) {
		return "", errName
	}
	return string(name), nil
}
