package layout

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/egressbox/egressbox/internal/hostfs"
)

// firstPersonalUID is where the distributions start the accounts of people.
const firstPersonalUID = 1000

// accounts is what the layout needs from the host's passwd.
type accounts struct {
	// own is the caller's home.
	own string
	// homes is every home. personal leaves out the system accounts', which
	// include /bin and /usr/sbin.
	homes, personal []string
	names           map[int]string
	// err is why a home may be missing from the lists.
	err error
}

func readAccounts() accounts {
	a := accounts{names: map[int]string{}}
	var passwd []byte
	passwd, a.err = os.ReadFile("/etc/passwd")
	for line := range strings.Lines(string(passwd)) {
		fields := strings.Split(line, ":")
		if len(fields) < 7 {
			continue
		}
		if uid, err := strconv.Atoi(fields[2]); err == nil {
			if a.names[uid] == "" {
				a.names[uid] = fields[0]
			}
			a.add(fields[5], uid == 0 || uid >= firstPersonalUID)
		}
	}
	a.own = a.add(os.Getenv("HOME"), true)
	return a
}

func (a *accounts) add(home string, personal bool) string {
	if !filepath.IsAbs(home) {
		return ""
	}
	path, err := hostfs.Resolve(home)
	if hostfs.Unsure(err) && home == os.Getenv("HOME") { // another's may be on a server that is down
		a.err = err
	} else if hostfs.Unsure(err) {
		path.Real, err = filepath.Clean(home), nil
	}
	if err != nil || path.Real == "/" {
		return ""
	}
	a.homes = append(a.homes, path.Real)
	if personal && !slices.Contains(systemDirs, path.Real) && path.Real != "/usr/bin" && path.Real != "/usr/sbin" {
		a.personal = append(a.personal, path.Real)
	}
	return path.Real
}

// isHome also counts the directories in /home, whose owners may be in LDAP.
func (a accounts) isHome(dir string) bool {
	return slices.Contains(a.homes, dir) || filepath.Dir(dir) == "/home"
}

func (a accounts) aboveHomes(dir string) bool {
	return dir == "/" || dir == "/home" ||
		slices.ContainsFunc(a.homes, func(home string) bool { return home != dir && hostfs.Within(home, dir) })
}

func (a accounts) holdsHome(dir string) bool { return a.isHome(dir) || a.aboveHomes(dir) }

func (a accounts) name(uid int) string {
	if name := a.names[uid]; name != "" {
		return name
	}
	return "sandbox"
}
