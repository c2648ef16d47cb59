package main

import "slices"

func mutations() []mutation {
	return slices.Concat(network(), interception(), files(), process(), session(), tools(), permits(), layeredRoots(), fakeRoot(), diskSize(), questions(), inputsAndReports(), store(), gvisor(),
		sameResult(), onlyTheOwner(), namedLoosenings())
}

func replace(file, old, replacement string) []edit { return []edit{{file, old, replacement}} }

// never makes a condition false, and keeps its variables and imports in use.
func never(file, condition string) []edit {
	return replace(file, condition, "false && ("+condition+")")
}

// The lab has no way out, whatever the product lets through.
func network() []mutation {
	const rules, guard = "firewall/rules.go", "policy/guard.go"
	admitAll := replace(rules, "entry.add(goTo(chainRefuse))", "entry.add(goTo(chainAdmit))")
	return []mutation{
		{"firewall: default refusal", "internal/egress/gateway TestFlowOutsideTheSetsNeverReachesTheRelay", admitAll},
		{"firewall: default refusal when routed", "e2e TestRoutedReachesWhatIsAllowed/root", admitAll},
		{"firewall and relay: default refusal", "e2e/stress TestSIGKILLAtAnyMoment/supervisor/relay",
			slices.Concat(admitAll, replace("internal/egress/judge/connection.go", "v := j.Flow(dst, proto)",
				"v := j.Flow(dst, proto)\nif !v.Allow { v.Allow, v.Dial = true, append(v.Dial, dst.Addr()) }"))},
		{"firewall: source address", "internal/egress TestOnlyTheSandboxsOwnSourceAddressPasses",
			replace(rules, "entry.add(source(expr.CmpOpNeq, addr), drop())", "_ = addr")},
		{"gateway: no route without the rules", "e2e/stress TestGatewayWithoutItsRulesForwardsNothing",
			replace("internal/egress/gateway/build.go", ", Mark: firewall.ForwardMark}", "}")},
		{"firewall: where a range ends", "internal/egress/gateway TestLongListLosesAndAddsNothing",
			replace("firewall/generation.go", "end := span.Last.Next();", "end := span.Last.Next().Next();")},
		{"firewall: where a port range ends", "internal/egress/gateway TestEachOfManyPortsOpensOnlyItself",
			replace("firewall/generation.go", "portKey(profile, proto, r.Last, 1)", "portKey(profile, proto, r.Last|1, 1)")},
		{"firewall: an early transaction's error", "internal/egress/gateway TestErrorInAnyTransactionAdmitsNothing",
			replace("firewall/elements.go", "_ = l.finish()", "_ = l.finish(); l.err = nil")},
		{"gateway: only in a new namespace", "internal/egress/gateway TestServeRefusesANamespaceInUse",
			never("internal/egress/gateway/build.go", "link.Flags&net.FlagUp != 0")},
		{"DNS: refused names stay inside", "e2e TestRefusedNamesNeverGoUpstream",
			replace("internal/egress/judge/lookup.go", "if r.Allow && (allowed ||", "if true || r.Allow && (allowed ||")},
		{"DNS: denied alias targets", "dnsproxy TestAnAliasIsFlattenedAndItsTargetNotAllowed",
			replace("internal/egress/judge/answer.go", "range targets", "range targets[:0]")},
		{"DNS: a reload during a lookup", "internal/egress/judge TestAnAnswerIsVettedAgainOnlyAfterAReload",
			never("internal/egress/judge/answer.go", "p != a.policy")},
		{"policy: deny wins", "policy TestDenyWins", never("policy/decide.go", "len(denies) > 0")},
		{"guard: private addresses", "e2e TestWildcardsStayOutOfPrivateRanges", replace(guard, "in.scope == scopePublic || letIn", "true || letIn")},
		{"guard: the host's addresses", "e2e TestNamesDoNotLeadToTheHost", never(guard, "own == addr || own == inner")},
		{"guard: loopback", "policy TestNamesDoNotLeadInward", replace(guard, "return r.isLoopback() ||", "return true ||")},
		{"guard: link-local", "e2e TestLinkLocalNeedsANarrowAddressRule", replace(guard, "return r.kind == hostAddress &&", "return true || r.kind == hostAddress &&")},
		{"name check: TLS", "e2e TestNeighbourOnASharedAddressIsRefused",
			replace("internal/egress/namecheck/tls.go", "c.judge(Claim{Protocol: TLS, Host: name})", "func(string) error { return nil }(name)")},
		{"name check: later requests", "e2e TestEveryPlainRequestIsChecked",
			replace("internal/egress/namecheck/http.go", "s.beginBody(body, requestHead)", "c.release()")},
		{"name check: other protocols on web ports", "internal/egress/namecheck TestOtherProtocols",
			replace("internal/egress/namecheck/sniff.go", "return 0, errUnknown", "c.release()")},
		{"relay: upload budget", "e2e TestEveryWayOutSharesTheUploadBudget", replace("internal/egress/relay/budget.go", "r.opts.MaxUpload == 0", "r.opts.MaxUpload >= 0")},
		{"relay: a true connect", "e2e TestWaitingForAPortWaits", replace("internal/egress/gateway/build.go", "Hold: true", "Hold: false")},
		{"relay: lost bytes fail the run", "e2e TestFarSideThatLeavesEarlyFailsTheRun", never("internal/egress/relay/drain.go", "r.closing && r.undelivered == nil")},
		{"audit: nothing leaves unlogged", "e2e TestNothingLeavesOnceTheLogCannotBeWritten", replace("internal/audit/log.go", "l.fail(l.out.ready())", "")},
		{"audit: escaping", "internal/audit TestEachDestinationIsToldOnce", replace("internal/audit/escape.go", "if !strings.ContainsFunc(", "if true || !strings.ContainsFunc(")},
	}
}

func interception() []mutation {
	const dir = "internal/egress/intercept/"
	return []mutation{
		{"HTTP: method and path", "e2e TestHTTPRulesWithCurl", replace("policy/request.go", "r.request.allows(req, path, read)", "r.request.allows(req, path, read) || true")},
		{"HTTP: every reading of an encoded slash", "policy TestHTTPRules", replace("policy/request.go", "range readingsOf(path)", "range readingsOf(path)[:1]")},
		{"HTTP: Host matches the TLS name", "internal/egress/intercept TestRequestsThatAreRefused", never("internal/egress/judge/request.go", "!sameHost(r.Host, on.Host)")},
		{"HTTP: the server's certificate", "internal/egress/intercept TestSecretIsNotSentToAnUnverifiedServer",
			replace(dir+"far.go", "RootCAs: s.trust.roots()", "InsecureSkipVerify: true")},
		{"HTTP: trailers that steer", "internal/egress/intercept TestRequestTrailersArriveUnlessTheySteer", never(dir+"body.go", "!judge.IsHarmlessTrailer(name)")},
		{"secrets: margins around a range", "internal/egress/intercept TestRangesAreThoseOfTheMaskedWhole", replace(dir+"guard.go", "int64(masked.longest())", "0")},
		{"secrets: a range that lacks its margin", "internal/egress/intercept TestRangesFromUnusualServers", never(dir+"partial.go", "p.end < p.size")},
		{"secrets: masking", "internal/egress/intercept TestEchoedSecretIsMasked", replace(dir+"guard.go", "masked = g.secrets.insert(", "_ = g.secrets.insert(")},
	}
}

// The lab shares the machine's files. These tests write only as its ordinary user, who owns nothing else.
func files() []mutation {
	const layout, rootfs = "internal/base/layout/", "internal/runtime/native/rootfs/"
	return []mutation{
		{"mounts: read-only", "e2e TestEveryMountIsReadOnlyButThePrivateOnes/user", replace(rootfs+"mount.go", "inert | unix.MOUNT_ATTR_RDONLY", "inert")},
		{"mounts: masked /proc", "e2e/stress TestEachSetUpStepFailsClosed/relay", replace(rootfs+"build.go", "return b.maskProc(mount)", "return nil")},
		{"mounts and Landlock: sockets and FIFOs", "e2e TestSocketsAndFIFOsNeedAWritableGrant/user",
			slices.Concat(noLandlock(), replace(layout+"split.go", "case len(inner) == 0 && holdsNoSockets(source):", "case true:"))},
		{"live views: FIFOs are masked", "e2e TestReadOnlyViewsGuardSocketsAndFIFOs", never(layout+"scan.go", "!guarded")},
		{"live views: not below a writable place", "e2e TestReadOnlyViewsGuardSocketsAndFIFOs", replace(layout+"live.go", " && !p.inheritsWriting(view)", "")},
		{"live views: only --rw leads to a socket", "e2e TestReadOnlyViewsGuardSocketsAndFIFOs",
			never("internal/runtime/native/landlock/landlock.go", "entry.Kind != plan.Writable")},
		{"live views: hiding wins", "e2e TestLiveViewsKeepHiddenWhatTheHostReplaces", replace(layout+"live.go", "frozen[dest] = true", "delete(frozen, dest)")},
		{"live views: no host procfs", "e2e TestLiveViewsLeaveOutTheHostsProcesses", replace(layout+"split.go", `{"proc", `, "{")},
		{"mounts: pinned directories", "e2e TestFilesMoveBesideProtectedOnes/user", never(rootfs+"build.go", "len(entry.Pins) > 0")},
		{"mounts: a home's dot files", "e2e TestSpecialWorkingDirectories/user", never(layout+"workdir.go", `strings.HasPrefix(name, ".")`)},
		{"mounts: --hide", "e2e TestHide/user", replace(layout+"hide.go", "range p.Grants.Hidden", "range p.Grants.Hidden[:0]")},
		{"mounts: .env", "e2e TestEnvFilesAreHidden/user", replace(layout+"dotenv.go", `name == ".env" || `, "")},
		{"hidden: patterns", "e2e TestHideByPattern/user", replace(layout+"hide.go", "p.hidePatterns()", "")},
		{"hidden: a pattern for a device", "e2e TestHideByPattern/user",
			replace(layout+"pattern.go", "if entry.Kind.FromHost() {", `if entry.Kind.FromHost() && filepath.Dir(entry.Source) != "/dev" {`)},
		{"hidden: a pattern holds for copied files", "e2e TestHidePatternLeavesAToolsSettingsOut", never("internal/host/grants/hidden.go", "p.covers(path)")},
		{"hidden: roots stay out of the bundle", "e2e TestHiddenRootsAreLeftOutOfTheBundle",
			never("internal/egress/intercept/trust.go", "granted.Hides(resolved.Real)")},
		{"hidden: a closed directory", "e2e TestLeftoversUnhideNothingAndStopNoRun/a_closed_directory",
			replace(layout+"pattern.go", `return giveUp("cannot be searched")`, "return 0")},
		{"hidden: a file named like the pattern", "e2e TestLeftoversUnhideNothingAndStopNoRun/the_pattern_as_a_path",
			replace("internal/host/grants/pattern.go", `exists && part != "**" && !s.CanWrite(base.Real)`, "exists")},
		{"hidden: links stay", "e2e TestLeftoversUnhideNothingAndStopNoRun/a_removed_link", replace(layout+"dotenv.go", "p.fixLinks(links)", "")},
		{"hidden: an index entry proves nothing", "e2e TestCommittedEnvFileIsNoSecret/sha1", replace("internal/base/gitindex/dir.go", "id == entry.ID", `id != ""`)},
		{"hidden: git commits no stand-in", "e2e TestHiddenFileStaysOutOfGitWhereverTheRepositoryIs/nested", replace(layout+"hide.go", "p.instructGit()", "")},
		{"hidden: commits are checked", "e2e TestCommitsThatLeaveNoTraceInTheIndexAreTold", never("internal/base/hidden.go", `warning != ""`)},
		{"hidden: locks hold beside one", "e2e TestLocksHoldBesideAHiddenFile/user", replace(layout+"layout.go", "p.bindFilesBesideHidden()", "")},
		{"git: worktrees out of sight", "e2e TestWorktreesOutOfSightSurvivePruning", replace(layout+"hide.go", "p.keepWorktrees()", "")},
		{"mounts: git's hooks", "e2e TestGitHooksAndConfigStayReadOnly/user", replace(layout+"git.go", `"hooks", `, "")},
		{"grants: the policy stays read-only", "e2e TestPolicyFilesAndLogAreReadOnlyUnderAWritableGrant/user",
			replace(layout+"protect.go", "range p.Protected", "range p.Protected[:0]")},
		{"grants: opening follows no link", "internal/host/hostfs TestNoLinkIsFollowed",
			replace("internal/host/hostfs/hostfs.go", "unix.RESOLVE_NO_SYMLINKS", "0")},
		{"grants: planted symlinks", "e2e TestOnlyTheOperatorGrants/user", never("internal/host/grants/links.go", "s.CanWrite(link.Path)")},
		{"Landlock", "e2e TestLandlockHoldsWhereTheMountsDoNot", noLandlock()},
	}
}

func noLandlock() []edit {
	return replace("internal/runtime/native/pid1/setup.go", "s.parent.do(s.landlock.RestrictThread)", "error(nil)")
}

// These tests bound their own use of memory and processes, and make refused calls with bad arguments.
func process() []mutation {
	const command, limits = "internal/runtime/native/pid1/confine.go", "internal/runtime/limits/"
	// skip turns one call of the forked child into a harmless one.
	skip := func(call string) []edit { return replace(command, call, "unix.SYS_GETPID") }
	return []mutation{
		{"environment", "e2e TestEnvironmentIsNotInherited", replace("internal/base/layout/env.go", "slices.Concat(inherited, ", "slices.Concat(os.Environ(), inherited, ")},
		{"descriptors", "e2e TestOnlyTheStandardDescriptorsPass/user", replace(command, "script.CloseOtherFiles()", "")},
		{"streams: input that was read twice", "e2e TestInputThatIsReadTwiceIsAnError",
			replace("internal/runtime/stdio/input.go", "cmp.Or(in.copy(), errShared)", "cmp.Or(in.copy())")},
		{"streams: input that ended in a reset", "e2e TestInputThatEndsInAResetIsAnError",
			replace("internal/runtime/stdio/input.go", "errors.Is(err, unix.ENOTCONN)", "errors.Is(err, err)")},
		{"streams: dropped output", "e2e TestDroppedOutputIsNoSuccess", never("internal/runtime/job.go", "exit.Abandoned && exit.Code == 0")},
		{"signals: a key that the command read signals nobody outside", "e2e TestTypedInterruptStopsTheCallingScript",
			replace("internal/runtime/stdio/console.go", " && c.commandTakesSignalKeys()", "")},
		{"ids: root's command is nobody", "e2e TestNeverRoot/root", replace("internal/runtime/identity.go", "const nobody = 65534", "const nobody = 0")},
		{"ids: sudo acts as the invoker", "e2e TestNeverRoot/sudo", replace("internal/host/privilege/privilege.go", `name == "0"`, `name != "0"`)},
		{"capabilities", "e2e TestNeverRoot/user", skip("unix.SYS_PRCTL, unix.PR_CAPBSET_DROP")},
		{"seccomp: the default filter", "e2e TestSeccompDefault/user", replace(command, "addFilter(script, s.Filter)", "")},
		{"seccomp: the operator's profile", "e2e/stress TestEachSetUpStepFailsClosed/relay", replace("internal/runtime/native/native.go", "message.Profile, message.Pass, err =", "_, message.Pass, err =")},
		{"set-up: a failed step ends the child", "e2e/stress TestEachSetUpStepFailsClosed/relay",
			replace("internal/runtime/native/fork/fork.go", "c.args[5]); errno != 0 {", "c.args[5]); errno != 0 && false {")},
		{"limits: tasks", "e2e TestLimitPIDs/watchdog/user", replace(limits+"rlimit.go", "add(unix.RLIMIT_NPROC, uint64(l.PIDs))", "")},
		{"limits: CPU time", "e2e TestLimitCPUTime/watchdog", never(limits+"watch.go", "l.CPUTime > 0")},
		{"control: a command cannot control a run", "e2e TestCommandCannotControlARun",
			replace("internal/cli/control/peer.go", "if len(theirs) != self.depth ||", "if false && len(theirs) != self.depth && ")},
	}
}

// These tests run in a PID namespace of their own, and each of their processes ends by itself in time.
func session() []mutation {
	const pid1 = "internal/runtime/native/pid1/"
	return []mutation{
		{"session: a kill ends the whole tree", "sandbox TestKillEndsTheWholeTreeAndNoOther/setsid", never(pid1+"command.go", "c.tree != nil")},
		{"session: a kill ends no other tree", "sandbox TestKillEndsTheWholeTreeAndNoOther/setsid", replace(pid1+"tree.go", "name == t.name", `name != ""`)},
		{"session: no link to init's descriptors", "sandbox TestPlantedLinksDoNotLeadToInitsFiles", replace(pid1+"confine.go", "script.CloseOtherFiles()", "")},
		{"session: no limits inherited from a command", "sandbox TestLimitsPutOnInitReachNoLaterCommand", never(pid1+"rlimits.go", "now != *s.firstLimits")},
		{"session: one limit on tasks", "sandbox TestLimitsSpanTheSession/rlimit",
			replace(pid1+"fork.go", "s.userNamespace = namespace", "_ = namespace")},
		{"session: later commands are filtered", "sandbox TestEveryCommandIsConfinedAsTheFirst",
			replace(pid1+"confine.go", "addFilter(script, s.Filter)", "if s.userNamespace == nil { addFilter(script, s.Filter) }")},
		{"session: a command cannot steer it", "e2e TestCommandCannotSteerItsSession",
			replace("internal/cli/control/peer.go", "if len(theirs) != self.depth ||", "if false && len(theirs) != self.depth && ")},
		{"session: a client passes only pipes", "e2e TestProtocolRefusesBadRequestsWithTheCause", never("internal/runtime/stdio/remote.go", "system.Type != unix.PIPEFS_MAGIC")},
		{"session: a client's death ends its command", "e2e TestExecEndsItsOwnTreeOnly", replace("internal/cli/steer/exec.go", "process.Signal, process.Kill)", "process.Signal, func() {})")},
		{"session files: no capability", "sandbox TestFileOperationsHaveACommandsRights",
			replace(pid1+"open.go", "err = unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0])", "")},
		{"session files: none of init's in /proc", "sandbox TestFileOperationsHaveACommandsRights", never(pid1+"open.go", "system.Type == unix.PROC_SUPER_MAGIC")},
		{"session: a replaced file is protected again", "e2e TestSessionProtectsAgainWhatTheHostReplaces/user",
			replace("internal/runtime/native/rootfs/protect.go", "cover(dir, name, readOnly, dir, name)", "nil")},
		{"made ahead: a new file to hide", "sandbox TestStaleTellsWhetherANewSandboxWouldDiffer", never("internal/runtime/box.go", "!b.root.Equal(root)")},
	}
}
