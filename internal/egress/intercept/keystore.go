package intercept

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // the format's checksum, which protects nothing here
	"encoding/binary"
	"encoding/pem"
	"strconv"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"
)

// keystore returns certificates as a trust store in JKS, the one format that every version of Java reads.
func keystore(certificates [][]byte) []byte {
	const (
		magic, version, trustedCertificate = 0xfeedfeed, 2, 2
		// What the checksum starts with: cacerts' usual password in UTF-16, and a phrase that the format fixes.
		password, phrase = "\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00t", "Mighty Aphrodite"
	)
	var out []byte
	number := func(n int64) { out = binary.BigEndian.AppendUint32(out, uint32(n)) }
	text := func(s string) { out = append(binary.BigEndian.AppendUint16(out, uint16(len(s))), s...) }
	out = append(out, password+phrase...)
	number(magic)
	number(version)
	number(int64(len(certificates)))
	for n, der := range certificates {
		number(trustedCertificate)
		text("root-" + strconv.Itoa(n))
		out = binary.BigEndian.AppendUint64(out, 0) // when it was added
		text("X.509")
		number(int64(len(der)))
		out = append(out, der...)
	}
	sum := sha1.Sum(out) //nolint:gosec // as above
	return append(out[len(password+phrase):], sum[:]...)
}

// certificatesInKeystore returns the certificates of a trust store, and nothing else that it holds.
// JKS, and PKCS #12 as the JDK ships it, both keep them as plain DER.
func certificatesInKeystore(store []byte) (certificates [][]byte) {
	for {
		at := bytes.Index(store, []byte{0x30, 0x82}) // a SEQUENCE of 256 bytes or more
		if at < 0 {
			return certificates
		}
		store = store[at:]
		length := certificateLength(store)
		if length > 0 {
			certificates = append(certificates, store[:length])
		}
		store = store[max(length, 1):]
	}
}

// certificateLength returns 0 unless data starts with a body, an algorithm and a signature.
// Parsing each in full would take milliseconds of every start.
func certificateLength(data []byte) int {
	rest := cryptobyte.String(data)
	var parts cryptobyte.String
	if rest.ReadASN1(&parts, asn1.SEQUENCE) &&
		parts.SkipASN1(asn1.SEQUENCE) && parts.SkipASN1(asn1.SEQUENCE) && parts.SkipASN1(asn1.BIT_STRING) && parts.Empty() {
		return len(data) - len(rest)
	}
	return 0
}

// certificatesInPEM leaves out a malformed one, for which Java would refuse the whole store.
func certificatesInPEM(text []byte) (certificates [][]byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if length := certificateLength(block.Bytes); length > 0 {
			certificates = append(certificates, block.Bytes[:length])
		}
	}
	return certificates
}
