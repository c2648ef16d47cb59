package main

func store() []mutation {
	const dir = "internal/images/"
	const pull, unpack = dir + "pull", dir + "unpack"
	return []mutation{
		{"store: another user's", "e2e TestAnotherUsersStoreIsRefused", never(dir+"store.go", "int(st.Uid) != os.Geteuid()")},
		{"store: what is in use stays", "internal/images TestRemovingWhatIsInUseIsRefused", replace(dir+"lock.go", "tryLock(path, unix.LOCK_SH)", "tryLock(path, unix.LOCK_UN)")},
		{"pull: a layer's digest after decompression", pull + " TestWrongImagesLeaveNothing", replace(pull+"/layers.go", "verify(plain, l.diffID,", "verify(plain, layer{}.diffID,")},
		{"pull: a pinned digest", pull + " TestDigestPin", replace(pull+"/registry.go", "isDigest && err == nil", "false && isDigest")},
		{"pull: a registry cannot lead inward", pull + " TestRegistryCannotLeadInward", replace(pull+"/wire.go", "case !h.toRegistry &&", "case false &&")},
		{"pull: no plain HTTP", pull + " TestRegistryCannotLeadInward", replace(pull+"/wire.go", `bare: to.Scheme != "https"`, "bare: false")},
		{"pull: no config from the working directory", "e2e TestCredentialHelperIsNeverTheWorkingDirectorys/user", never(pull+"/credentials.go", "!filepath.IsAbs(dir)")},
		{"unpack: no setuid bit", unpack + " TestMetadata", replace(unpack+"/write.go", "&0o777|0o400", "&0o7777|0o400")},
		{"unpack: a hard link follows no symlink", unpack + " TestLayers", replace(unpack+"/write.go", "dir, name, 0) // without", "dir, name, unix.AT_SYMLINK_FOLLOW) // without")},
	}
}
