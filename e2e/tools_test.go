package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/egressbox/egressbox/e2e/internal/box"
	"github.com/egressbox/egressbox/internal/testing/lab"
)

const myGitConfig = `[user]
	name = Me
	email = me@site.test ; s3cr3t
[http "https://git.site.test"]
	extraHeader = Authorization: s3cr3t
[url "https://me:s3cr3t@git.site.test/"]
	insteadOf = https://git.site.test/
[alias]
	last = log -1 \
		--format='%an %ae'
`

func TestToolGitWorksFromASubdirectory(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Need("git")
		b.Write(b.Home+"/.gitconfig", myGitConfig)
		b.Write("top", "1\n")
		b.Outside("git init -q; git add top; git commit -qm first; chown -R --reference=. .")
		for _, name := range []string{".env", "apps/y/.env.local"} {
			b.Write(name, "s3cr3t\n")
		}
		top := b.Dir
		b.Dir = b.Mkdir("apps/x")

		b.Sh("--rw .", "git status").Exits(128).Says("the repository "+top+"/.git", "--tool git")
		b.Sh("--rw . --tool git", "echo x >f; git add -A; git commit -qm second; git last; git show --format= --name-only; echo $HOME").
			Prints("Me me@site.test\napps/x/f\n" + b.Home + "\n").Silent()
		b.Sh("--rw . --tool git", "git config -l | grep s3cr3t; grep -rs s3cr3t ~ ../..; cat ../../top").Prints("1\n")
		for _, write := range []string{"echo 2 >../../top", "touch ../../.git/hooks/pre-commit", "git config a.b c", "mv ../../.git/hooks ../../.git/x"} {
			b.Refused("--rw . --tool git", write)
		}
		b.Refused("--tool git", "git commit --allow-empty -m third")
		b.Sh("--overlay . --tool git", "git commit -q --allow-empty -m third; git log -1 --format=%s").Prints("third\n")
		b.Sh("--tool git", "git log -1 --format=%s").Prints("second\n")
	})
}

func TestToolGitInAWorktreeAndASubmodule(t *testing.T) {
	b := box.New(t)
	b.Need("git")
	b.Write(b.Home+"/.gitconfig", myGitConfig+"[protocol \"file\"]\nallow = always\n[includeIf \"gitdir:~/work/\"]\npath = .config/work\n")
	b.Write(b.Home+"/.config/work", "[user]\nemail = work@site.test\n[sendemail]\nsmtpPass = s3cr3t\n")
	b.Outside(`git init -q; git commit -q --allow-empty -m first; git worktree add -q ../linked; git clone -q . ../part
git submodule add -q ../part; echo private >untracked`)
	main := b.Dir
	for _, dir := range []string{b.Home + "/linked", main + "/part"} {
		b.Dir = dir
		b.Sh("--rw . --tool git", "git commit -q --allow-empty -m second; git last; grep -rs -e s3cr3t -e ^private ~ || true").Prints("Me work@site.test\n").Silent()
		b.Outside("git log -1 --format=%s").Prints("second\n")
		b.Refused("--rw . --tool git", "git config a.b c")
		b.Refused("--rw . --tool git", `touch "$(git rev-parse --git-path hooks)/pre-commit"`)
	}
	b.Dir = b.Home + "/linked"
	b.Refused("--rw . --tool git", `echo /tmp >"$(git rev-parse --git-dir)/commondir"`)
	b.Outside("git worktree add -q ../sibling")
	b.Refused("--rw . --tool git", "echo /tmp >"+main+"/.git/worktrees/sibling/commondir")
	b.Dir = main
	b.Refused("--rw . --tool git", "echo /tmp >.git/worktrees/sibling/commondir")
}

func TestPlantedGitFileGrantsNothing(t *testing.T) {
	b := box.New(t)
	b.Need("git")
	b.Write(b.Home+"/.gitconfig", myGitConfig)
	b.Outside("git init -q ../other; cd ../other; git commit -q --allow-empty -m first; git worktree add -q ../linked; git init -q ~")
	other := b.Home + "/other/.git"
	absent := fmt.Sprintf("test ! -e %s && test ! -e ~/.git && echo absent", other)
	b.Sh("--rw . --tool git", absent).Prints("absent\n")
	for _, target := range []string{other, other + "/worktrees/linked", b.Home + "/.git"} {
		b.Write(".git", "gitdir: "+target+"\n")
		b.Sh("--rw . --tool git", absent).Prints("absent\n")
	}
	b.Outside("rm .git; ln -s " + other + " .git")
	b.Sh("--rw . --tool git", absent).Prints("absent\n")
	b.Outside("rm .git; mkdir -p worktrees/x; echo gitdir: worktrees/x >.git; echo $PWD/.git >worktrees/x/gitdir; echo " + other + " >worktrees/x/commondir")
	b.Sh("--rw . --tool git", absent).Prints("absent\n")
}

func TestToolGitSaysWhatWillBeMissed(t *testing.T) {
	b := box.New(t)
	b.Write(b.Home+"/.gitconfig", myGitConfig+"[commit]\ngpgsign = true\n[core]\nexcludesFile = ~/.ignored\n")
	b.Write(b.Home+"/.ignored", "*.log\n")
	b.Write(".env", "s3cr3t")
	b.Write("x.log", "")
	b.Outside("git init -q")
	b.Sh("--rw . --tool git", "git status --short").Prints("").Says("not signed")
	if report := b.Run("check", "--tool", "git").Exits(0).Shows("commit.gpgsign of ~/.gitconfig"); strings.Contains(report.String(), "s3cr3t") {
		t.Errorf("check shows a secret\n%s", report)
	}
	b.Sh("--tool git --hide ~/.gitconfig", "git config user.name").Exits(1)
}

func TestPermitGitConfig(t *testing.T) {
	b := box.New(t)
	b.Need("git")
	b.Write(b.Home+"/.gitconfig", myGitConfig+"[protocol \"file\"]\nallow = always\n")
	b.Outside("git init -q -b main; git commit -q --allow-empty -m first; git clone -q --bare . remote.git; git remote add origin ./remote.git")
	const work = "git switch -qc topic && git push -qu origin topic && git branch -m renamed && git submodule add -q -b main $PWD/remote.git part"
	b.Sh("--rw . --tool git --permit git-config", work).Exits(0)
	b.Outside("git config branch.renamed.remote").Prints("origin\n")
	b.Refused("--rw . --permit git-config", "touch .git/hooks/pre-commit")
	b.Refused("--rw . --permit git-config", "touch .git/modules/part/hooks/pre-commit")

	// git push -u exits 0 without its setting.
	b.Sh("--rw . --tool git", "git push -qu origin HEAD:other").Exits(0).Says("--permit git-config")
	b.Sh("--rw . --tool git", "git branch -m again").Says("--permit git-config")
	b.Sh("--rw . --tool git", "git commit -qm second").Prints("").Silent()
}

func TestProgramToolSSHHasTheAgentAndNoKey(t *testing.T) {
	b := box.New(t)
	b.Need("ssh-agent", "ssh-add")
	b.Write(b.Home+"/.ssh/known_hosts", serveSSH(t, b))
	b.Write(b.Home+"/.ssh/config", "Include conf.d/*\nHost *\n  AddressFamily inet\n  IdentityFile ~/.ssh/key\n  IdentitiesOnly yes\n  SetEnv X=s3cr3t\n")
	b.Write(b.Home+"/.ssh/conf.d/lab", "Host lab\n  HostName spare.test\n  User=lab-git\n")
	b.Outside("mv key ~/.ssh/")
	socket := b.Home + "/agent"
	b.StartCmd(b.Command("ssh-agent", "-D", "-a", socket)).WaitFor("SSH_AUTH_SOCK")

	const flags, login = "--tool ssh --allow spare.test:22", "ssh -o BatchMode=yes lab echo in"
	b.Sh(flags, login).Exits(255).Says("$SSH_AUTH_SOCK names no socket")
	b = b.With("SSH_AUTH_SOCK=" + socket)
	b.Outside("ssh-add -q ~/.ssh/key")
	b.Sh(flags, login+"; grep -rs -e PRIVATE -e s3cr3t ~; ls ~/.ssh").Prints("in\nconf.d\nconfig\nknown_hosts\n").Silent()
	b.Refused("--tool ssh", login).Says("--allow spare.test")
}

func TestHomeLasts(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Write(b.Home+"/.private", "s3cr3t")
		b.Write(b.Home+"/.gitconfig", myGitConfig)
		rc := b.Write(b.Home+"/.config/toolrc", "mine\n")
		b.Write("file", "project\n")
		flags := "--home " + b.Home + "/kept"
		b.Sh(flags, "echo 1 >~/.history; echo $HOME; getent passwd $(id -u) | cut -d: -f6; ls -A ~").Prints(b.Home + "\n" + b.Home + "\n.history\nwork\n").Silent()
		b.Sh(flags+" --tool git --tool npm --net none --ro "+rc, "cat ~/.history ~/.config/toolrc file; git config user.name; mkdir ~/.npm").Prints("1\nmine\nproject\nMe\n").Silent()
		b.Refused(flags, "echo x >file")
		if !b.Exists(b.Home+"/kept/.npm") || b.Exists(b.Home+"/.history") || b.Exists(b.Home+"/.local") || b.Read(b.Home+"/kept/.gitconfig") != "" {
			t.Error("something was kept in the wrong place")
		}
		b.Sh(flags+" --hide "+b.Home+"/kept/.history", "cat ~/.history").Prints("")
		b.Sh("--tool sh", "echo 1 >~/.history; ls -A ~").Prints(".history\nwork\n")
		b.Sh("--tool sh", "ls -A ~").Prints("work\n")

		b.Run("--home", b.Home, "--", "true").Misuse("your own home")
		b.Run("--home", b.Home+"/.local", "--", "true").Misuse("egressbox's own")
		b.Run("--home", "file", "--", "true").Misuse("not a directory")
		b.Run("--tool", "npm", "--net", "none", "--rw", b.Home, "--", "true").Misuse("granted whole")
	})
}

func TestHomeOfAnotherUser(t *testing.T) {
	b := box.NewAs(t, box.Root)
	rc := b.Write(b.Home+"/.config/toolrc", "mine\n")
	b.Sh("--user "+lab.User().Name+" --home ../kept --ro "+rc, "touch ~/x ~/.config/y && cat ~/.config/toolrc").Prints("mine\n")
}

func TestLinksLeftInAKeptHomeAreNotFollowed(t *testing.T) {
	b := box.New(t)
	victim := b.Mkdir(b.Home + "/victim")
	rc := b.Write(b.Home+"/.config/toolrc", "mine\n")
	b.Write(b.Home+"/.codex/config.toml", "model = \"mine\"\n")
	b.Sh("--home ../kept", "mkdir ~/.codex; ln -s "+victim+" ~/.config; ln -s "+victim+"/file ~/.codex/config.toml").Prints("")
	b.Run("--home", "../kept", "--ro", rc, "--", "true").Misuse("kept/.config", "an earlier run")
	b.Sh("--home ../kept --tool codex", "grep model ~/.codex/config.toml").Prints("model = 'mine'\n")
	if left, _ := os.ReadDir(victim); len(left) > 0 {
		t.Errorf("%s was made outside the kept home", left[0].Name())
	}
}

func TestSettingsThatAToolEditsLastUntilYoursChange(t *testing.T) {
	b := box.New(t)
	mine := b.Write(b.Home+"/.gemini/settings.json", `{"model": "first"}`)
	const show = "cd ~/.gemini; grep -o -e first -e edited -e second settings.json* || true"
	b.Sh("--tool gemini", "cd ~/.gemini; sed -i s/first/edited/ settings.json; touch -d 2099-01-01 settings.json").Prints("")
	b.Sh("--tool gemini", show).Prints("edited\n")
	b.Write(mine, `{"model": "second"}`)
	b.Sh("--tool gemini", show+"; rm *.previous").Prints("settings.json:second\nsettings.json.previous:edited\n")
	b.Sh("--tool gemini --hide "+mine, "ls ~/.gemini").Prints("")
	b.Sh("--tool gemini", show).Prints("second\n")
}

func TestAgentsSkillsAndGateway(t *testing.T) {
	b := box.New(t).With("ANTHROPIC_AUTH_TOKEN=s3cr3t")
	b.Write(b.Home+"/.claude/settings.json", `{"env": {"ANTHROPIC_BASE_URL": "https://api.internal", "OTHER": "s3cr3t"}}`)
	for _, dir := range []string{"/.claude/skills/own", "/dotfiles/linked"} {
		b.Write(b.Home+dir+"/SKILL.md", "skill\n")
		b.Write(b.Home+dir+"/.env", "s3cr3t\n")
	}
	b.Outside("cd ~/.claude/skills; ln -s ../../dotfiles/linked; ln -s ~ home")
	b.Sh("--tool claude", "cat ~/.claude/skills/*/SKILL.md; grep -rs s3cr3t ~; grep -c api.internal ~/.claude/settings.json").Prints("skill\nskill\n1\n")
	if report := b.Run("check", "--tool", "claude").Shows("ANTHROPIC_AUTH_TOKEN@api.internal"); strings.Contains(report.Stdout, "anthropic.com") {
		t.Errorf("the maker's API is allowed beside the gateway\n%s", report)
	}
	b.Sh("--tool claude", "echo $ANTHROPIC_AUTH_TOKEN").Prints(b.Sh("--tool claude", "echo $ANTHROPIC_AUTH_TOKEN").Shows("egressbox-secret-").Stdout)
}

func TestServersComeOnlyFromTheUsersSettings(t *testing.T) {
	b := box.New(t)
	const get = box.Curl + "https://packages.site.test/ping"
	npmrc := b.Write(b.Home+"/dotfiles/npmrc", "registry=https://packages.site.test/\n@x:registry=https://*/\n@y:registry=http://api.internal:8080\n")
	b.Outside("ln -s dotfiles/npmrc ~/.npmrc")
	b.Sh("--tool npm", get+"; "+box.Curl+"http://api.internal:8080/ping").Prints("pong\npong\n").Says(`"*:443"`)
	b.Refused("--tool npm", box.Curl+"http://packages.site.test/ping")
	b.Refused("--tool npm", box.Curl+"https://forbidden.test/")
	b.Refused("--tool npm --deny *.site.test", get)
	b.Refused("--tool npm --allow 'GET https://*.site.test/public/*'", get)
	b.Refused("--tool npm --net none", get)
	b.With("npm_config_registry=https://www.site.test/").Refused("--tool npm", get)
	b.Refused("--tool npm --rw "+filepath.Dir(npmrc), get)
	b.Dir = filepath.Dir(npmrc)
	b.Sh("--tool npm", get).Exits(6).Says("lies in the project")
}

func TestSettingsMayNameASecret(t *testing.T) {
	lab.HandleHTTP(t, "packages.site.test", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/" {
			http.Error(w, "sign in", http.StatusUnauthorized)
		}
		fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer s3cr3t")
	})
	b := box.New(t).With("NPM_TOKEN=s3cr3t", "NODE_EXTRA_CA_CERTS="+lab.CAFile())
	b.Write(b.Home+"/.npmrc", "registry=https://packages.site.test/\n//packages.site.test/:_authToken=${NPM_TOKEN}\n")
	b.Sh("--tool npm", "npm view --no-update-notifier absent").Exits(1).Says("left out //packages.site.test/:_authtoken of ~/.npmrc", "--secret")
	b.Sh("--tool npm --secret NPM_TOKEN@packages.site.test", `grep -c _authToken ~/.npmrc; `+box.Curl+`-H "Authorization: Bearer $NPM_TOKEN" https://packages.site.test/`).Prints("1\ntrue")
}

func TestAgentsKeyFromThePolicyIsASecretToo(t *testing.T) {
	lab.HandleHTTP(t, "model.site.test", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, strings.TrimPrefix(r.Header.Get("Key"), "s3cr3t-"))
	})
	b := box.New(t).With("OPENAI_API_KEY=s3cr3t-mine")
	b.Write(b.Home+"/.codex/config.toml", `openai_base_url = "https://model.site.test/v1"`)
	b.Write(".env", "OPENAI_API_KEY=s3cr3t-file\n")
	const script = `env | grep -c s3cr3[t]; grep -c s3cr3[t] ~/.codex/auth.json; ` + box.Curl + `-H "Key: $OPENAI_API_KEY" https://model.site.test/v1`
	b.Sh("--tool codex", script).Prints("0\n0\nmine\n").Silent()
	b.Sh("--tool codex --env-file .env", script).Prints("0\n0\nfile\n").Says("is a secret, for model.site.test only")
	b.Sh("--tool codex --secret OPENAI_API_KEY@model.site.test", script).Prints("0\n0\nmine\n").Silent()
	b.Sh("--tool codex --env OPENAI_API_KEY", script).Prints("1\n1\nmine\n").Silent()
}

func TestOwnProfile(t *testing.T) {
	b := box.New(t)
	dir := b.Home + "/.config/egressbox/tools/"
	b.Write(dir+"acme.toml", manualBlock(t, "tools.md", "Your own profiles", "toml"))
	b.Write(b.Home+"/.acmerc", "server = https://packages.site.test\ntoken = s3cr3t\n")
	b.Write(b.Home+"/.gitconfig", myGitConfig)
	b.Sh("--tool acme", "cat ~/.acmerc; git config user.name; touch ~/.cache/acme/x; "+box.Curl+"https://packages.site.test/ping").
		Prints("server = https://packages.site.test\nMe\npong\n").Silent()
	b.Sh("--tool acme", "ls ~/.cache/acme").Prints("x\n")
	b.Refused("--tool acme --rw "+dir, "echo >>"+dir+"acme.toml")

	for content, want := range map[string]string{
		"kep = []": `bad.toml:1: unknown key "kep"`, "\nkeep = 1": "bad.toml:2", `keep = ["~/../x"]`: "not a plain path",
		`keep = ["/var/x"]`: "in the home", "[[settings]]\nformat = \"yaml\"": "choose one of", `tools = ["absent"]`: "no profile has that name",
	} {
		b.Write(dir+"bad.toml", content)
		b.Run("--tool", "bad", "--", "true").Misuse(want)
	}
	b.Write(dir+"git.toml", "")
	b.Run("--tool", "git", "--", "true").Misuse("two profiles")
	b.Run("--tool", "carg", "--", "true").Misuse("did you mean cargo?")
	b.Run("--tool", "git,npm", "--", "true").Misuse("one profile")
}

func TestToolOutlastsAReload(t *testing.T) {
	b := box.New(t)
	b.Write(b.Home+"/.npmrc", "registry=https://packages.site.test/\n")
	policy := b.Write(b.Home+"/p.toml", `tool = ["npm"]`)
	p := b.StartSh("--name tooled --config "+policy, "echo up; read line; for host in packages www; do "+box.Curl+"https://$host.site.test/ping; done")
	p.WaitFor("up\n")
	b.Write(policy, "tool = [\"npm\"]\nallow = [\"www.site.test\"]")
	b.Run("reload", "tooled").Exits(0)
	p.Send("\n")
	p.Wait().Prints("up\npong\npong\n")
}

func TestFailureNamesTheFlagForWhatExistsOutside(t *testing.T) {
	b := box.New(t)
	program := b.Write(b.Home+"/.mine/bin/greet", "#!/bin/sh\necho hello\n")
	b = b.With("PATH=" + filepath.Dir(program) + ":/usr/bin:/bin")
	b.Sh("", "greet").Exits(127).Says(program, "--tool greet")
	b.Write("script", "#!/bin/sh\ngreet\n")
	b.Run("--", "./script").Exits(127).Says(filepath.Dir(program), "--tool NAME")
	b.Run("--tool", "greet", "--", "./script").Prints("hello\n").Silent()
	b.Sh("", "echo greet").Prints("greet\n").Silent()

	b.Write(b.Home+"/.gitconfig", myGitConfig)
	b.Outside("git init -q")
	b.Sh("--rw .", "git commit --allow-empty -m x").Exits(128).Says("~/.gitconfig", "--tool git")
	b.Sh("--rw . --tool git", "git diff --quiet --no-index script /dev/null").Exits(1).Silent()

	b.Write("c.json", "x\n")
	b.Sh("--rw c.json", "sed -i s/x/y/ c.json").Exits(4).Says("--rw " + b.Dir + "\n")
}

func TestDestInTheHomeAndForAnOverlay(t *testing.T) {
	box.Each(t, func(t *testing.T, b *box.Box) {
		b.Write("rc", "mine\n")
		b.Write("src/f", "old\n")
		for _, flags := range []string{"", "--tool sh ", "--home ../kept "} {
			b.Sh(flags+"--ro rc:~/.config/rc --scratch out:~/out", `cat ~/.config/rc; test "$PWD" = ~/out`).Prints("mine\n")
		}
		b.Sh("--overlay src:/app --overlay-save saved --workdir /app", "echo new >f; cat /app/f").Prints("new\n").Says("changed " + b.Path("src/f"))
		if b.Read("src/f") != "old\n" || b.Read("saved/f") != "new\n" {
			t.Error("the change went to the wrong place")
		}
		b.Write("a:/b/f", "literal\n")
		b.Sh("--overlay a:/b", "cat a:/b/f; touch a:/b/g").Prints("literal\n")
		b.Run("--overlay", "absent:/app", "--", "true").Misuse("--overlay absent", "no such file")
	})
}

func TestInit(t *testing.T) {
	b := box.New(t)
	for _, name := range []string{"go.mod", "apps/w\nrw = [\"..\"] #/pnpm-lock.yaml", "node_modules/x/Cargo.toml", "a/b/c/.env.example"} {
		b.Write(name, "shown\n")
	}
	for _, name := range []string{".env", "a/b/c/.env", "a/.env.production", "a/.envrc"} {
		b.Write(name, "s3cr3t\n")
	}
	printed := b.Run("init").Exits(0).Shows(`"go",`, `"pnpm",`).Says("--config egressbox.toml").Stdout
	if printed != b.Read("egressbox.toml") || strings.Contains(printed, `"cargo"`) {
		t.Errorf("init printed\n%s", printed)
	}
	b.Run("init").Misuse("exists already")
	b.Run("init", "--output", "-").Prints(printed).Silent()
	b.Refused("", "touch new")
	b.Mkdir("conf")
	for _, policy := range []string{"egressbox.toml", "conf/p.toml", b.Home + "/p.toml"} {
		if !b.Exists(policy) {
			b.Run("init", "--output", policy).Exits(0)
		}
		flags := "--net none --config " + policy
		b.Sh(flags, "touch new; grep -rs s3cr3t .; cat a/b/c/.env.example").Prints("shown\n")
		b.Refused(flags, "echo >>"+b.Path(policy)+" && test -s "+b.Path(policy)+" && grep -q tool "+b.Path(policy))
	}
	b.Sh("--net none --config egressbox.toml --ro a/.env.production", "cat a/.env.production").Prints("s3cr3t\n")
	b.Dir = b.Home
	b.Run("init").Misuse("no project")
}
