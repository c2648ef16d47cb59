package main

func gvisor() []mutation {
	const dir, pid1 = "internal/runtime/gvisor/", "internal/runtime/native/pid1/"
	return []mutation{
		{"gvisor: runsc is not the working directory's", "e2e TestGVisorIsNeverDoneWithout", never(dir+"gvisor.go", `named != "" && !filepath.IsAbs(named)`)},
		{"gvisor: its programs are protected", "e2e TestGVisorsProgramsCannotBeChanged", replace("internal/runtime/box.go", "b.instance.Programs()...", "b.instance.Programs()[:0]...")},
		{"gvisor: the anchor", "e2e TestGVisorCannotReplaceAProtectedOrHiddenFile/user", replace("internal/runtime/native/rootfs/share.go", `, attach(int(s.Anchored.Fd()), int(stage.anchor.Fd()), "."+path)`, "")},
		{"gvisor: a hidden file is no empty one", "e2e TestGVisorCannotReplaceAProtectedOrHiddenFile/user", never("internal/runtime/native/rootfs/build.go", "b.plan.OwnKernel")},
		{"gvisor: long writes", "e2e TestGVisorTakesALongWriteWhole", replace(pid1+"crossing.go", "stdout.Pipe, err = x.outputs.Add(stdout.Pipe)", "err = nil")},
		{"gvisor: a terminal's last output", "e2e TestGVisorShowsAllThatAFullTerminalHeld", replace(dir+"bridge/terminal.go", "maxLastReads = 512", "maxLastReads = 64")},
		{"gvisor: a guest's messages are bounded", "internal/runtime/native/pid1 TestGuestIsHeardOnlyOnWhatWasAsked", replace("internal/initrpc/conn.go", "c.maxSize != 0 &&", "false &&")},
		{"gvisor: a guest's status is checked", "internal/runtime/native/pid1 TestGuestIsHeardOnlyOnWhatWasAsked", replace(pid1+"guest.go", " && isPossible(message.Status)", "")},
	}
}
