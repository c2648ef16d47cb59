package main

func layeredRoots() []mutation {
	const image, capture = "internal/base/layout/image.go", "internal/runtime/native/rootfs/capture.go"
	const files, live = "internal/base/layout/image_files.go", "internal/base/layout/live.go"
	return []mutation{
		{"image: read-only root", "e2e TestImageShowsNothingOfTheHost/user",
			replace("internal/base/stored.go", "if err != nil || !pathspec.HasRoot(cfg.Overlay) {", "if err != nil || !pathspec.HasRoot(cfg.Overlay) && s.image == nil {")},
		{"image: a bare name in its environment", "e2e TestImagesSettingsTakeNothingFromTheHost",
			replace("internal/base/layout/image_plan.go", "maps.Copy(env, p.Image.variables())", "maps.Copy(env, p.Image.variables())\nenv.set(p.Image.Env)")},
		{"image: links into /proc", "e2e TestImageCannotLeadIntoProc",
			never(image, "err == nil && real != filepath.Clean(path) && hostfs.WithinAny(real, kernelDirs)")},
		{"image: its links stay inside it", "e2e TestImagesLinksLeadNoMountAstray",
			[]edit{{files, "_, text := i.ReadFile(path)", "text, _ := os.ReadFile(i.stack()[0] + path)"}, {files, `"maps"`, "\"maps\"\n\"os\""}}},
		{"image: a planted link to it", "e2e TestDirectoryAsAnImage/user",
			replace("internal/base/source.go", "granted.ResolveToShow(name)", "granted.Resolve(name)")},
		{"image: a directory stays read-only", "e2e TestDirectoryAsAnImage/user",
			never("internal/base/stored.go", `s.image != nil && s.image.ID == ""`)},
		{"image: FIFOs of a grant in a writable root", "e2e TestGrantsKeepTheirGuardsInAWritableImage/user",
			// The second edit is for a kernel before Landlock 9, whose overlays would stand in.
			append(never(live, "p.Image != nil && p.Image.Root.Writable()"), edit{live, "p.SocketsGuarded && !p.inheritsWriting(view)", "!p.inheritsWriting(view)"})},
		{"image: a pattern in a directory", "e2e TestHidePatternCoversADirectoryImage",
			replace("internal/base/layout/image_hide.go", "slices.Concat(p.Secret, p.matchedInImage)", "slices.Concat(p.Secret)")},
		{"image: a directory that cannot be searched", "e2e TestHidePatternCoversADirectoryImage",
			never("internal/base/layout/image_hide.go", `holdsImage && reason != ""`)},
		{"image: the store is hidden", "e2e TestCommandsCannotReachTheStore/user",
			replace("sandbox/open.go", `os.Getenv("CREDENTIALS_DIRECTORY"), store)`, `os.Getenv("CREDENTIALS_DIRECTORY"), store[:0])`)},
		{"snapshot: the run's authority", "e2e TestSnapshotCarriesNoPolicyAndNoSecret", never("sandbox/snapshot.go", "authority != nil")},
		{"snapshot: what was planned in a private directory", "e2e TestSnapshotCarriesNoPolicyAndNoSecret",
			replace(capture, "w.plain && entry.Kind != plan.Dir ||", "")},
		{"snapshot: generated files", "e2e TestSnapshotKeepsNoGeneratedFile", replace(capture, "|| w.generates(entry)", "")},
		{"snapshot: --hide under an overlay", "e2e TestHideHoldsAgainstASnapshot",
			replace("internal/base/layout/standin.go", "p.snapshotHasFile(v)", "false")},
		{"snapshot: a link from a generated file to a hidden one", "e2e TestGeneratedFilesCopyNothingHidden",
			never("internal/base/layout/image_hide.go", "hostfs.Within(source, dest) && p.entries[entry.Dest] == entry")},
		{"image: links beneath a grant", "e2e TestImageCannotMoveWhatGuardsAGrant",
			replace(image, "slices.Backward(i.covers)", "slices.Backward(i.covers[:0])")},
		{"snapshot: a whiteout with nothing to hide", "e2e TestForksShowWhatTheirSessionDid",
			replace("internal/base/layer/copy.go", "case from.shows(at.name):", "case true || from.shows(at.name):")},
		{"snapshot: opaque directories", "e2e TestForksShowWhatTheirSessionDid",
			replace("internal/base/layer/flatten.go", "makeDir(at, opaque)", "makeDir(at, opaque && false)")},
		{"snapshot: a torn copy is told", "e2e TestSnapshotOfABusySessionSaysSo", never("internal/base/layer/flatten.go", "len(f.Changed) < maxChangedNamed")},
	}
}
