package hostfs

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// An Account is a line of passwd.
type Account struct {
	Name, Home string
	UID        int
}

// Accounts returns those in passwd. A container may have none.
func Accounts() ([]Account, error) {
	passwd, err := os.ReadFile("/etc/passwd")
	if Unsure(err) {
		return nil, err
	}
	var accounts []Account
	for line := range strings.Lines(string(passwd)) {
		if fields := strings.Split(line, ":"); len(fields) >= 7 {
			if uid, err := strconv.Atoi(fields[2]); err == nil {
				accounts = append(accounts, Account{Name: fields[0], Home: fields[5], UID: uid})
			}
		}
	}
	return accounts, nil
}

// Homes returns the real paths of /home, of the caller's home and of those in passwd.
func Homes() ([]string, error) {
	accounts, err := Accounts()
	if err != nil {
		return nil, err
	}
	own := os.Getenv("HOME")
	names := []string{"/home", own}
	for _, account := range accounts {
		names = append(names, account.Home)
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

// HoldsHome reports whether a resolved directory is a home or lies above one. If it cannot tell, it says yes.
func HoldsHome(dir string) bool {
	homes, err := Homes()
	return err != nil || filepath.Dir(dir) == "/home" || slices.ContainsFunc(homes, func(home string) bool { return Within(home, dir) })
}
