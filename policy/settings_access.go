package policy

import (
	"reflect"
	"slices"

	"github.com/egressbox/egressbox/internal/pathspec"
)

// A codec reads and writes one type of value.
type codec[T any] struct {
	parse  func(text string, locate Locate) (T, error)
	format func(value T, locate Locate) string
	check  func(value T) error // if set, it takes the place of validate's round trip
}

// pathless makes a codec for values that hold no host path.
func pathless[T any](parse func(string) (T, error), format func(T) string) codec[T] {
	return codec[T]{
		parse:  func(text string, _ Locate) (T, error) { return parse(text) },
		format: func(value T, _ Locate) string { return format(value) },
	}
}

// validate refuses a value that the flag would refuse. It writes the value as
// text and reads that back, so that the two cannot disagree.
func (c codec[T]) validate(value T) error {
	if c.check != nil {
		return c.check(value)
	}
	text := c.format(value, samePath)
	if err := checkText(text); err != nil {
		return err
	}
	_, err := c.parse(text, samePath)
	return err
}

// oneOf is the access to a field that holds one value, and is unset while that is zero.
func oneOf[T comparable](field func(*Config) *T, values codec[T]) access {
	var unset T
	return access{
		set: func(c *Config, text string, locate Locate) error {
			value, err := values.parse(text, locate)
			if err == nil {
				*field(c) = value
			}
			return err
		},
		get: func(c *Config, locate Locate) []string {
			if *field(c) == unset {
				return nil
			}
			return []string{values.format(*field(c), locate)}
		},
		same: func(a, b *Config) bool { return *field(a) == *field(b) },
		validate: func(c *Config) error {
			if *field(c) == unset {
				return nil
			}
			return values.validate(*field(c))
		},
	}
}

// listOf is the access to a field whose values add up.
func listOf[T any](field func(*Config) *[]T, values codec[T]) access {
	return access{
		set: func(c *Config, text string, locate Locate) error {
			value, err := values.parse(text, locate)
			if err == nil {
				*field(c) = append(*field(c), value)
			}
			return err
		},
		get: func(c *Config, locate Locate) (texts []string) {
			for _, value := range *field(c) {
				texts = append(texts, values.format(value, locate))
			}
			return texts
		},
		same: func(a, b *Config) bool {
			return slices.EqualFunc(*field(a), *field(b), func(x, y T) bool { return reflect.DeepEqual(x, y) })
		},
		validate: func(c *Config) error {
			for _, value := range *field(c) {
				if err := values.validate(value); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

// scratchAccess is for --scratch, whose one grant lies in two fields.
func scratchAccess() access {
	grantOf := func(c *Config) Grant { return Grant{Path: c.Scratch, Dest: c.ScratchDest} }
	return access{
		set: func(c *Config, text string, locate Locate) (err error) {
			grant := Grant{Path: locate(text)}
			if _, dest := pathspec.Split(text); dest != "" {
				if grant, err = parseGrant(text, locate); err != nil {
					return err
				}
			}
			c.Scratch, c.ScratchDest = grant.Path, grant.Dest
			return nil
		},
		get: func(c *Config, locate Locate) []string {
			if c.Scratch == "" {
				return nil
			}
			return []string{formatGrant(grantOf(c), locate)}
		},
		same: func(a, b *Config) bool { return grantOf(a) == grantOf(b) },
		validate: func(c *Config) error {
			if grantOf(c) == (Grant{}) {
				return nil
			}
			return grantOf(c).validate()
		},
	}
}
