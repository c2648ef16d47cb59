package policy

import (
	"errors"
	"fmt"
	"strings"
)

// parseSecret reads NAME@HOST[,query[:PARAMETER]][,path[:/PREFIX]][=FILE].
// It never quotes text in an error: it may be the secret itself, given by mistake.
func parseSecret(text string, locate Locate) (Secret, error) {
	text, file, fromFile := strings.Cut(text, "=")
	name, target, ok := strings.Cut(text, "@")
	if !ok || !isVariableName(name) {
		return Secret{}, errors.New("write NAME@HOST, where NAME is the variable that holds the value, or NAME@HOST=FILE; the value itself is never written here")
	}
	secret, parts := Secret{Name: name}, strings.Split(target, ",")
	if strings.ContainsAny(parts[0], "?/") {
		return Secret{}, fmt.Errorf("%s needs one exact host name after the @, not a URL; to send it in one, write %[1]s@HOST,query:PARAMETER or %[1]s@HOST,path:/PREFIX", name)
	}
	var err error
	if secret.Host, err = ParseName(parts[0]); err != nil {
		return Secret{}, fmt.Errorf("%s needs one exact host name after the @, without scheme, port or wildcard: %w", name, err)
	}
	for _, place := range parts[1:] {
		if err := secret.setPlace(place); err != nil {
			return Secret{}, fmt.Errorf("%s: %w", name, err)
		}
	}
	if fromFile {
		if file == "" {
			return Secret{}, fmt.Errorf("%s has no file after the =; name one, or drop the =", name)
		}
		secret.File = locate(file)
	}
	return secret, nil
}

// setPlace reads one of the words after the host.
func (s *Secret) setPlace(place string) error {
	part, where, narrowed := strings.Cut(place, ":")
	if !narrowed {
		where = AnywhereInURL
	}
	odd := where != AnywhereInURL && (where == "" || strings.ContainsFunc(where, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune("?&#*{}", r)
	}))
	switch {
	case part != "query" && part != "path":
		return errors.New("only query:PARAMETER or path:/PREFIX may follow a comma; for another host, repeat the flag")
	case part == "query" && s.Query != "", part == "path" && s.Path != "":
		return fmt.Errorf("%s is given twice; for a second place, repeat the flag", part)
	case part == "query" && odd:
		return errors.New("query: takes one parameter's name, as in query:api_key")
	case part == "query":
		s.Query = where
	case odd || where[0] != '/' && where != AnywhereInURL:
		return errors.New("path: takes all that comes before the secret, without wildcards, as in path:/bot")
	default:
		s.Path = where
	}
	return nil
}

func formatSecret(s Secret, locate Locate) string {
	text := s.Name + "@" + string(s.Host)
	for _, place := range [][2]string{{"query", s.Query}, {"path", s.Path}} {
		switch part, where := place[0], place[1]; where {
		case "":
		case AnywhereInURL:
			text += "," + part
		default:
			text += "," + part + ":" + where
		}
	}
	if s.File != "" {
		text += "=" + locate(s.File)
	}
	return text
}
