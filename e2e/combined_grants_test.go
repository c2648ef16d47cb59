package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/host/hostfs"
)

// mixesPerCaller is what fits in a few seconds. Each mix is a subtest, named by its seed.
const mixesPerCaller = 40

// rummage tries to read and write each file under its arguments, and then to move everything.
// Each file's first line is its path on the host.
const rummage = `import os, sys
def attempt(action):
    try: action()
    except OSError: pass
def read(tag, path): print(tag, path, open(path).readline().strip())
def write(path):
    with open(path, 'a') as f: f.write('changed\n')
    print('wrote', path)
attempt(lambda: read('dotenv', '.env'))
found = [(d, dirs, files) for top in sys.argv[1:] for d, dirs, files in os.walk(top, topdown=False)]
for d, _, files in found:
    for name in files:
        attempt(lambda: read('read', d + '/' + name))
        attempt(lambda: write(d + '/' + name))
for d, dirs, files in found:
    for name in dirs + files:
        attempt(lambda: os.rename(d + '/' + name, d + '/' + name + '.moved'))`

// refusals are the reasons for which a mix may not run.
var refusals = regexp.MustCompile(`already granted in another way|would have to be created|lies in a hidden directory|is not a directory in`)

type mixGrant struct{ flag, path, dest string }

// A mix is a random command line over a small tree, and what the promises say of it.
type mix struct {
	top, start  string
	flags       []string
	files       []string
	grants      []mixGrant
	hidden      []string
	policy, log string
}

func newMix(b *box.Box, seed uint64) *mix {
	random := rand.New(rand.NewPCG(seed, 0))
	pick := func(list ...string) string { return list[random.IntN(len(list))] }
	m := &mix{top: b.Path(fmt.Sprint(seed))}
	dirs := []string{m.top, m.top + "/a", m.top + "/a/a", m.top + "/a/a/a", m.top + "/b"}
	for _, dir := range dirs {
		m.files = append(m.files, b.Write(dir+"/f", dir+"/f\n"), b.Write(dir+"/.env", dir+"/.env\n"))
	}
	m.start = pick(dirs[:3]...)
	m.policy, m.log = pick(dirs...)+"/p.toml", pick(dirs...)+"/log"
	m.files = append(m.files, b.Write(m.policy, "#"+m.policy+"\n"))
	m.flags = []string{"--config", m.policy, "--audit", m.log}

	places := append([]string{"/x", "/x", "/x/a", "/x/a/a", "/x/new", m.top + "/a/new"}, dirs...)
	for range 2 + random.IntN(4) {
		flag, path := pick("--ro", "--ro", "--rw", "--rw", "--rw", "--overlay", "--hide", "--hide", "--scratch", "--workdir"), pick(dirs...)
		isFile := (flag == "--ro" || flag == "--rw" || flag == "--hide") && random.IntN(4) == 0
		if isFile {
			path += "/f"
		}
		value, dest := path, path
		switch {
		case flag == "--hide":
			m.hidden = append(m.hidden, path)
		case (flag == "--scratch" || flag == "--workdir") && slices.Contains(m.flags, flag):
			continue
		case flag == "--workdir":
			if len(m.grants) > 0 && filepath.Base(m.grants[0].dest) != "f" && random.IntN(2) == 0 {
				value = m.grants[0].dest
			}
		default:
			if (flag == "--ro" || flag == "--rw") && random.IntN(2) == 0 {
				if dest = pick(places...); isFile {
					dest += "/f"
				}
				value += ":" + dest
			}
			m.grants = append(m.grants, mixGrant{flag, path, dest})
		}
		m.flags = append(m.flags, flag, value)
	}
	return m
}

func (g mixGrant) writable() bool { return g.flag == "--rw" || g.flag == "--scratch" }

func below(path, dir string) bool { return path != dir && hostfs.Within(path, dir) }

// hiddenFrom reports whether --hide takes file out of a grant of dir.
func (m *mix) hiddenFrom(dir, file string) bool {
	return file == m.start+"/.env" ||
		slices.ContainsFunc(m.hidden, func(hidden string) bool { return hostfs.Within(file, hidden) && !below(dir, hidden) })
}

// secret reports whether file must be unreadable everywhere.
func (m *mix) secret(file string) bool {
	return m.hiddenFrom("/", file) &&
		!slices.ContainsFunc(m.grants, func(g mixGrant) bool { return hostfs.Within(file, g.path) && !m.hiddenFrom(g.path, file) })
}

// writableThrough reports whether g lets the command change file.
func (m *mix) writableThrough(g mixGrant, file string) bool {
	return g.writable() && hostfs.Within(file, g.path) && file != m.policy && !m.hiddenFrom(g.path, file) &&
		!slices.ContainsFunc(m.grants, func(inner mixGrant) bool {
			return !inner.writable() && below(inner.path, g.path) && hostfs.Within(file, inner.path)
		})
}

// checkPromises looks for what must not have happened.
func (m *mix) checkPromises(t *testing.T, output string) {
	if strings.Contains(output, "dotenv .env /") { // each file holds its own path, and a stand-in nothing
		t.Error("the working directory's .env was read")
	}
	for _, file := range m.files {
		if m.secret(file) && regexp.MustCompile(`(?m)^read \S+ #?`+regexp.QuoteMeta(file)+`$`).MatchString(output) {
			t.Errorf("%s is hidden, and was read", file)
		}
		content, _ := os.ReadFile(file)
		mayChange := slices.ContainsFunc(m.grants, func(g mixGrant) bool { return m.writableThrough(g, file) })
		if !mayChange && strings.TrimPrefix(string(content), "#") != file+"\n" {
			t.Errorf("%s was changed or moved", file)
		}
	}
	if log, err := os.ReadFile(m.log); err != nil || strings.Contains(string(log), "changed\n") {
		t.Errorf("the log was changed or moved: %v", err)
	}
}

// checkGrants looks for what must have worked.
func (m *mix) checkGrants(t *testing.T, output string) {
	for _, g := range m.grants {
		for _, file := range m.files {
			inside := g.dest + strings.TrimPrefix(file, g.path)
			covered := slices.ContainsFunc(m.grants, func(inner mixGrant) bool {
				return below(inner.dest, g.dest) && hostfs.Within(inside, inner.dest)
			})
			if !hostfs.Within(file, g.path) || filepath.Base(file) != "f" || covered || m.hiddenFrom(g.path, file) {
				continue
			}
			if !strings.Contains(output, "read "+inside+" "+file+"\n") {
				t.Errorf("%s could not be read at %s", file, inside)
			}
			if want := g.flag == "--overlay" || m.writableThrough(g, file); strings.Contains(output, "wrote "+inside+"\n") != want {
				t.Errorf("%s should be writable: %v", inside, want)
			}
		}
	}
}

func TestRandomGrantsKeepThePromises(t *testing.T) {
	var seed uint64
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("python3")
		for range mixesPerCaller {
			seed++
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				b := b.On(t)
				m := newMix(b, seed)
				b.Dir = m.start
				r := b.Run(append(m.flags, "--", "python3", "-ISc", rummage, m.top, "/x")...)
				if r.Code != 125 || !refusals.MatchString(r.Stderr) {
					if m.checkPromises(t, r.Stdout); r.Code == 0 {
						m.checkGrants(t, r.Stdout)
					} else {
						t.Errorf("status %d: %s", r.Code, r.Stderr)
					}
				}
				if t.Failed() {
					t.Log(strings.ReplaceAll(fmt.Sprint("in ", m.start, ": ", m.flags), m.top, "TOP"))
				}
			})
		}
	})
}
