package changes

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Save copies what was added or changed under base into dir, at the same
// relative paths. Sparse files and hard links could make a copy far larger than
// the tmpfs, so it writes at most budget bytes.
func Save(changes []Change, private *os.File, base string, dir *os.Root, budget int64) error {
	var failed error
	for _, change := range changes {
		if change.Kind == Deleted {
			continue
		}
		name, err := filepath.Rel(base, change.Path)
		if err == nil {
			err = save(change, private, dir, name, &budget)
		}
		if err != nil && failed == nil {
			failed = fmt.Errorf("save %s: %w", change.Path, err)
		}
	}
	return failed
}

func save(change Change, private *os.File, dir *os.Root, name string, budget *int64) error {
	if err := dir.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	from, err := read(int(private.Fd()), change.Upper)
	if err != nil {
		return err
	}
	defer from.close()
	switch {
	case change.Mode.IsDir():
		return dir.MkdirAll(name, 0o777)
	case change.Mode&fs.ModeSymlink != 0:
		return dir.Symlink(from.target, name)
	case from.openErr != nil:
		return from.openErr
	case from.content == nil: // a socket or FIFO
		return nil
	case from.size > *budget:
		return errors.New("the changed files are larger than --tmp-size; raise it")
	}
	*budget -= from.size
	to, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, change.Mode.Perm()|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from.content)
	return errors.Join(err, to.Close())
}
