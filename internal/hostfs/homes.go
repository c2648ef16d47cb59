package hostfs

import (
	"os"
	"path/filepath"
	"strings"
)

// Homes returns the real paths of /home, of the caller's home and of those in passwd.
func Homes() ([]string, error) {
	passwd, err := os.ReadFile("/etc/passwd")
	if Unsure(err) { // a container may have none
		return nil, err
	}
	own := os.Getenv("HOME")
	names := []string{"/home", own}
	for line := range strings.Lines(string(passwd)) {
		if fields := strings.Split(line, ":"); len(fields) == 7 {
			names = append(names, fields[5])
		}
	}
	var homes []string
	for _, name := range names {
		if !filepath.IsAbs(name) {
			continue
		}
		// One that is missing, closed or on a server that is down is judged by its name.
		path, err := Resolve(name)
		if name == own && Unsure(err) {
			return nil, err
		}
		homes = append(homes, path.Real)
	}
	return homes, nil
}
