package main

func tools() []mutation {
	const dir = "internal/tools/"
	return []mutation{
		{"tools: credentials are left out", "e2e TestSettingsMayNameASecret", replace(dir+"files.go", `if r.policyGives(referencedVariable(v.text)) {`, "if true {")},
		{"tools: no server from the project", "e2e TestServersComeOnlyFromTheUsersSettings", replace(dir+"files.go", "if r.untrusted(path) {", "if false && r.untrusted(path) {")},
		{"tools: the project's program is not asked", "e2e TestProgramDefaultRegistryIsTheToolsOwnWord", replace(dir+"defaults.go", "path := r.trustedPath()", "path := r.path()")},
		{"tools: a planted .git file", "e2e TestPlantedGitFileGrantsNothing", replace(dir+"repository.go", "back == git", `back != ""`)},
		{"tools: the rest of the work tree", "e2e TestToolGitWorksFromASubdirectory/user", replace("internal/base/layout/hide.go", "p.hideEnvFilesBelow(top)", "_ = top")},
		{"tools: a hidden repository", "e2e TestHidePatternKeepsARepositoryFromToolGit", never(dir+"repository.go", "r.granted.Hides(path)")},
		{"tools: a cache for each project", "e2e TestProgramWarmBuildNeedsOneFlag/uv", replace(dir+"project.go", "name, digest[:12])", "name[:0], digest[:0])")},
		{"home: no link is followed", "e2e TestLinksLeftInAKeptHomeAreNotFollowed",
			replace("internal/base/furnish.go", "hostfs.OpenAt(parent, name,", "unix.Openat(parent, name,")},
		{"toolchains: mise's secrets", "e2e TestMiseRunsThePinnedVersion", replace("internal/base/toolchain/misepins.go", "only(value, miseToolOptions)", "value")},
		{"toolchains: mise's hidden record", "e2e TestHideCoversMisesRecordOfTools", never("internal/base/toolchain/mise.go", "f.Hidden(file)")},
		{"toolchains: a planted pin", "e2e TestPlantedPinShowsNothing", replace("internal/base/toolchain/pins.go", "dir == f.Home && !f.Moved", "!f.Moved")},
		{"toolchains: a planted profile", "e2e TestPlantedProfileShowsNothing", replace("internal/base/toolchain/nix.go", " || f.planted(path) {", " {")},
		{"toolchains: a planted shim", "e2e TestPlantedShimShowsNoPackages", replace("internal/base/toolchain/toolchain.go", " && !f.Untrusted(path.Real) {", " {")},
	}
}

func permits() []mutation {
	const native = "internal/runtime/native/"
	return []mutation{
		{"nested: mount points stay", "e2e TestPermitNestedKeepsProtectedFiles/user", replace(native+"pid1/nested.go", "s.root.Anchor()", "error(nil)")},
		{"nested: proc's covers are locked", "e2e TestPermitNestedRevealsNothingHidden/user", replace(native+"mounter/filesystems.go", "err := m.lockMounts()", "err := error(nil)")},
		{"nested: init mounts only for who may", "e2e TestPermitNestedMountsOnlyHarmlessFilesystems", replace(native+"mounter/mounter.go", "c.mayMount()", "error(nil)")},
		{"nested: no attribute is set", "e2e TestPermitNestedTellsOfAttributesThatACopyLoses/user",
			replace(native+"seccomp/permits.go", `"setxattr", "lsetxattr", "fsetxattr"}`, "}")},
		{"nested: the system's sockets", "e2e TestPermitNestedReachesNoFurther", replace("internal/base/layout/layout.go", "p.overlaySystem()", "")},
	}
}

func questions() []mutation {
	return []mutation{
		{"ask: an answer does not lead inward", "e2e TestAnswerDoesNotLeadInward", never("policy/guard.go", "r.answered")},
		{"ask: no way round HTTP rules", "e2e TestAskIsNotForWhatAnAnswerMustNotOpen", never("policy/ask.go", "p.HasHTTPRules(d)")},
		{"ask: no server with HTTP rules", "e2e TestAnswerDoesNotOpenAServerWithHTTPRules", never("internal/egress/judge/neighbours.go", "ruled != \"\"")},
		{"ask: hosts with HTTP rules are looked up", "e2e TestAnswerDoesNotOpenAServerWithHTTPRules",
			replace("internal/egress/relay/owner.go", "f.resolveRuledHosts()\n", "\n")},
		{"ask: a flood is capped", "e2e TestOneQuestionServesManyConnectionsAndAFloodIsCapped", never("internal/egress/ask/desk.go", "len(d.open) == maxOpen")},
		{"monitor: no answer by accident", "internal/cli/monitor TestKeyAnswersOnlyAQuestionThatCouldBeRead", never("internal/cli/monitor/terminal.go", "quiet < readingTime")},
		{"notices: held ones come at the end", "e2e TestNoticesComeAtTheEndWhateverTheScreen",
			replace("internal/runtime/stdio/notices.go", "c.display.ended = true", "c.display.ended = false")},
	}
}

func inputsAndReports() []mutation {
	const intercept = "internal/egress/intercept/"
	return []mutation{
		{"env file: takes nothing from the host", "e2e TestPlantedEnvFileTakesNothingFromTheHost",
			replace("internal/config/envfile.go", "slices.DeleteFunc(values, takesFromHost)", "values")},
		{"audit: stdout is the log's alone", "e2e TestAuditDashHasStdoutToItself", never("cmd/egressbox/run.go", "cfg.Audit == policy.AuditStdout")},
		{"report: text stays text", "internal/cli/report TestTextFromTheLogStaysText", replace("internal/cli/report/read.go", "clip(audit.Escape(*text))", "clip(*text)")},
		{"fail-on-block", "e2e TestFailOnBlockTurnsOnlySuccessInto123", replace("sandbox/refused.go", "return exitcode.Blocked", "return exitcode.Blocked * 0")},
		{"secrets: only the named parameter", "internal/egress/intercept TestSecretGoesOnlyToItsPlaceInAURL", replace(intercept+"url.go", "parameterOf(field) == s.Query", "true")},
		{"secrets: an echoed URL", "internal/egress/intercept TestEchoedURLIsMaskedHoweverItIsEscaped", replace(intercept+"mask.go", "f = append(f, value)", "")},
		{"Java: a planted trust store", "e2e TestLinkInAJDKOfTheProjectShowsNothing", replace(intercept+"java.go", "f.granted.ResolveToShow(name)", "hostfs.Resolve(name)")},
		{"lists: a hosts file allows nothing", "policy TestListErrorsNameTheFormat", never("policy/list_hosts.go", `l.key != "deny"`)},
	}
}
