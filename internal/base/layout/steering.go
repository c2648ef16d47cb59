package layout

import (
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/host/certvars"
)

// Steers reports whether the command's value of this variable may decide which of the host's files
// are shown, as SSL_CERT_FILE and PATH do. Only the operator may then choose that value.
func Steers(name string) bool {
	if slices.Contains([]string{"TERM", "TZ", "LANG", "LANGUAGE"}, name) || strings.HasPrefix(name, "LC_") {
		return false
	}
	return name == "HOME" || slices.Contains(inherited, name) || slices.Contains(certvars.All(), name)
}
