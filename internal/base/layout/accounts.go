package layout

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/egressbox/egressbox/internal/host/hostfs"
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
	all             []hostfs.Account
	// err is why a home may be missing from the lists.
	err error
}

func readAccounts() accounts {
	all, err := hostfs.Accounts()
	a := accounts{all: all, err: err}
	for _, account := range all {
		a.add(account.Home, account.UID == 0 || account.UID >= firstPersonalUID)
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
	for _, account := range a.all {
		if account.UID == uid && account.Name != "" {
			return account.Name
		}
	}
	return "sandbox"
}
