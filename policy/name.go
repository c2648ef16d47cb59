package policy

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// The limits of a name in DNS.
const (
	maxNameLength  = 253
	maxLabelLength = 63
)

// Name is a host name in canonical form: lower-case ASCII, with no trailing dot.
type Name string

// Localhost stands for the host's loopback. It is never looked up.
const Localhost Name = "localhost"

// ParseName makes a name canonical (case, one trailing dot, IDNA) and refuses anything else that is odd,
// including every spelling that a resolver could take for an address.
func ParseName(s string) (Name, error) {
	name, err := parseName(s)
	if err != nil {
		return "", fmt.Errorf("name %s: %w", quoteInput(s), err)
	}
	return name, nil
}

func parseName(s string) (Name, error) {
	if len(s) > utf8.UTFMax*maxNameLength {
		return "", errNameTooLong()
	}
	if strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		ascii, err := toPunycode(s)
		if err != nil || !utf8.ValidString(s) {
			return "", errors.New("not a valid international name; write its xn-- form")
		}
		s = ascii
	}
	s = strings.TrimSuffix(strings.ToLower(s), ".")
	if err := checkLabels(s); err != nil {
		return "", err
	}
	if strings.Contains(s, "xn--") {
		if again, err := toPunycode(s); err != nil || again != s {
			return "", errors.New("an xn-- label is not valid Punycode; check its spelling")
		}
	}
	return Name(s), nil
}

// toPunycode maps as browsers do. Underscores and "r3---sn" labels are in real use, so checkLabels judges the ASCII.
func toPunycode(s string) (string, error) {
	return idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false)).ToASCII(s)
}

func errNameTooLong() error {
	return fmt.Errorf("a name has at most %d characters; shorten it", maxNameLength)
}

func checkLabels(s string) error {
	switch {
	case s == "":
		return errors.New("the host is missing; write one, as in api.example.com:443")
	case len(s) > maxNameLength:
		return errNameTooLong()
	case s[0] == '-':
		return errors.New("a name cannot start with a hyphen; remove it")
	}
	for _, c := range []byte(s) {
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' && c != '_' && c != '.' {
			return fmt.Errorf("%q cannot be part of a name; use letters, digits, hyphens and dots", c)
		}
	}
	var last string
	for last = range strings.SplitSeq(s, ".") {
		if last == "" {
			return errors.New("the name has an empty label; remove the extra dot")
		}
		if len(last) > maxLabelLength {
			return fmt.Errorf("a label has at most %d characters; shorten it", maxLabelLength)
		}
	}
	// inet_aton reads 0x7f.1, 2130706433 and 010.0.0.1 as addresses.
	if hex, ok := strings.CutPrefix(last, "0x"); isDigits(last) || ok && strings.Trim(hex, "0123456789abcdef") == "" {
		return errors.New("neither a name nor a plain address; write an address as four numbers from 0 to 255 without leading zeros")
	}
	return nil
}

// parent drops the first label; the parent of a single label is "".
func (n Name) parent() Name {
	_, rest, _ := strings.Cut(string(n), ".")
	return Name(rest)
}

func isDigits(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r < '0' || r > '9' })
}

// quoteInput quotes a value for a one-line message.
func quoteInput(s string) string {
	const shown = 300 // the longest name, with its ports
	if len(s) > shown {
		return fmt.Sprintf("%q...", s[:shown])
	}
	return fmt.Sprintf("%q", s)
}
