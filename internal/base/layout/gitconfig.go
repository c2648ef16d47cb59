package layout

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/egressbox/egressbox/internal/base/plan"
)

// This file tells the command's git about the stand-ins, so that it commits none of them.
// It does so in generated files, and changes nothing in the repository.

const (
	systemGitConfig = "/etc/gitconfig"
	gitSettingsDir  = "/run/egressbox/git"
)

// standInFilter makes git read a stand-in as what the index already has for that path.
// If the index has nothing now, the attribute egressbox-blob says what it had at the start.
// If it had nothing then either, as with git add --force, git fails.
const standInFilter = `[filter "egressbox-hidden"]
	clean = "git cat-file blob :0:%f 2>/dev/null || \
{ blob=$(git check-attr egressbox-blob -- %f); git cat-file blob ${blob##* } 2>/dev/null; } || \
{ printf 'egressbox: %%s is hidden, so git cannot add it\\n' %f >&2; exit 1; }"
	smudge = cat
	required = true
`

// instructGit has git ignore each stand-in that is not tracked, and see no change in one that is.
func (p *planner) instructGit() {
	standIns := map[*repository][]string{}
	for _, repo := range p.repositories {
		if repo != nil {
			standIns[repo] = nil
		}
	}
	future := map[string]*repository{}
	for _, standIn := range p.StandIns {
		for _, repo := range p.repositoriesFor(standIn.Dest, future) {
			standIns[repo] = append(standIns[repo], repo.name(standIn.Dest))
		}
	}
	p.watchIndexes(standIns)

	config, count := standInFilter, 0
	for _, repo := range slices.SortedFunc(maps.Keys(standIns), byTop) {
		if names := standIns[repo]; len(names) > 0 {
			count++
			config += p.putGitSettings(repo, names, fmt.Sprint(gitSettingsDir, "/", count))
		}
	}
	switch {
	case count == 0:
	case p.free(systemGitConfig):
		p.putText(systemGitConfig, config+p.readLayered(systemGitConfig)) // an image may have one
	case p.getenv("GIT_CONFIG_SYSTEM") == "" && p.free(gitSettingsDir):
		p.putText(gitSettingsDir+"/config", config+"[include]\n\tpath = "+systemGitConfig+"\n")
		p.Layout.Env = append(p.Layout.Env, "GIT_CONFIG_SYSTEM="+gitSettingsDir+"/config")
	}
}

// repositoriesFor returns the repository of a stand-in. If there is none, it returns those that
// the command is likely to make with git init: in the working directory, or at the top of the grant.
func (p *planner) repositoriesFor(dest string, future map[string]*repository) (repos []*repository) {
	if repo := p.repositoryOf(dest); repo != nil {
		return []*repository{repo}
	}
	for top := filepath.Dir(dest); top != "/"; top = filepath.Dir(top) {
		mount := p.cover(top)
		if mount.Kind != plan.Writable || top != mount.Dest && top != p.Layout.Workdir {
			continue
		}
		if future[top] == nil {
			future[top] = &repository{top: top, gitDir: top + "/.git", common: top + "/.git", mount: mount}
		}
		future[top].wanted = append(future[top].wanted, future[top].name(dest))
		repos = append(repos, future[top])
	}
	return repos
}

// putGitSettings plans one repository's files in dir, and returns the lines that make git read them.
func (p *planner) putGitSettings(repo *repository, names []string, dir string) string {
	var ignore, attributes strings.Builder
	for _, name := range names {
		pattern := "/" + escapeGlob(name)
		ignore.WriteString(pattern + "\n")
		attributes.WriteString(pattern + " filter=egressbox-hidden")
		if entry, tracked := repo.entries[name]; tracked && !entry.Intended {
			fmt.Fprintf(&attributes, " egressbox-blob=%x", entry.ID)
		}
		attributes.WriteString("\n")
	}
	// These two settings take the place of the user's files at git's default paths.
	home := p.getenv("HOME")
	defaults := filepath.Join("/", cmp.Or(p.getenv("XDG_CONFIG_HOME"), home+"/.config"), "git")
	p.putText(dir+"/ignore", p.readInside(defaults+"/ignore")+"\n"+ignore.String())
	p.putText(dir+"/attributes", p.readInside(defaults+"/attributes")+"\n"+attributes.String())
	p.putText(dir+"/config", fmt.Sprintf("[core]\n\texcludesFile = %s/ignore\n\tattributesFile = %[1]s/attributes\n", dir))

	// A core.excludesFile of the user's own overrides ours. Then only info/exclude is left, at the price of making it read-only.
	own := repo.config + p.readInside(filepath.Join("/", home, ".gitconfig")) + p.readInside(defaults+"/config")
	for _, settings := range p.Tools.Settings { // among them the files that those include
		own += string(settings.Data)
	}
	if exclude := repo.common + "/info/exclude"; strings.Contains(strings.ToLower(own), "excludesfile") && p.isFileInside(exclude) {
		p.put(plan.Entry{Kind: plan.File, Dest: exclude, Data: []byte(p.readInside(exclude) + "\n" + ignore.String())})
	}
	quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(escapeGlob(repo.gitDir))
	return fmt.Sprintf("[includeIf \"gitdir:%s\"]\n\tpath = %s/config\n", quoted, dir)
}

// escapeGlob returns a pattern for path that git reads alike in gitignore, gitattributes and includeIf.
func escapeGlob(path string) string {
	const space = "[[:space:]]"
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", space, "\t", space, "\n", space, "\r", space).Replace(path)
}

func (p *planner) putText(dest, text string) {
	p.putDefault(plan.Entry{Kind: plan.File, Dest: dest, Data: []byte(text)})
}

// getenv looks in the command's environment.
func (p *planner) getenv(name string) string {
	for _, setting := range p.Layout.Env {
		if value, found := strings.CutPrefix(setting, name+"="); found {
			return value
		}
	}
	return ""
}
