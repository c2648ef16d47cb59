package images

import "slices"

// Command returns what a run starts when it is given args, which may be empty.
func (c Config) Command(args []string, noEntrypoint bool) []string {
	if len(args) == 0 {
		args = c.Cmd
	}
	if noEntrypoint || slices.Equal(c.Entrypoint, []string{""}) { // with ENTRYPOINT [""], a Dockerfile drops that of its base
		return args
	}
	return slices.Concat(c.Entrypoint, args)
}
