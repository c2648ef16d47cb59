// Package plan describes a sandbox's root filesystem as plain data. A base writes
// the plan, and a runtime builds it.
package plan

// A Kind says what is put at an entry's Dest.
type Kind uint8

// The kinds up to Overlay show a host path, the entry's Source.
const (
	// Bind is a read-only bind mount. It passes sockets and FIFOs, so package
	// layout uses it for a user's directory only where Landlock guards them, or under --live.
	Bind Kind = iota
	// View is a read-only overlay of a directory. Its sockets and FIFOs are the
	// overlay's own inodes, and lead nowhere.
	View
	// Device is one device node.
	Device
	// Writable is a bind mount that changes the host's files.
	Writable
	// Overlay takes writes into the private tmpfs.
	Overlay

	// Dir is a directory, unless one is there already.
	Dir
	// Link is a symlink to Source.
	Link
	// File holds Data.
	File
	// Private is a fresh writable directory. All share one tmpfs.
	Private
	// Empty is a read-only directory that holds only the entries planned in it.
	Empty
	// Mask covers a file with one that cannot be opened.
	Mask
	// Blank covers a directory with an empty one.
	Blank
	// StandIn covers a file with one that can only be read. It holds Data, and then zeros
	// up to Size. Source is its name in the private tmpfs.
	StandIn
	// FixedLink mounts a symlink of the host's on itself, so that it cannot be removed.
	FixedLink
	// Proc is the procfs of the sandbox's PID namespace.
	Proc
	// Terminals is a devpts of the sandbox's own.
	Terminals
)

// FromHost reports whether entries of this kind show a host path.
func (k Kind) FromHost() bool { return k <= Overlay }

// TakesWrites reports whether the command may write to entries of this kind.
func (k Kind) TakesWrites() bool {
	return k == Writable || k == Overlay || k == Private || k == Device || k == Terminals || k == Proc
}

// An Entry is one thing in the root. Neither of its paths holds a symlink.
type Entry struct {
	Kind   Kind
	Dest   string
	Source string
	IsDir  bool
	// Tree, if set, is the host directory or file through which Source is
	// reached when init could not open it by itself.
	Tree string
	// Omit lists files, relative to Dest, that a View or Overlay leaves out.
	Omit []string
	// Pins lists directories, relative to Dest, that cannot be renamed in a Writable entry.
	Pins []string
	// Layers hold what a Private directory starts with, the top one first. For an Overlay,
	// one layer holds the changes that it starts with.
	Layers []Layer
	Data   []byte
	// Amended is set on a File that is an image's own, with additions. A snapshot keeps a command's changes to no other.
	Amended bool
	// Size and Executable are a StandIn's.
	Size       int64
	Executable bool
	// Exists is set when Dest lies in a host directory, where nothing may be created.
	Exists bool
	// In is the Dest of the mount that holds this entry, or "/" for the Root, if that is made of layers.
	In string
	// Optional entries are left out, with a notice, if they cannot be mounted.
	Optional bool
}

// A Layer is a host directory in overlayfs's format: of an image, of a snapshot, or for a run's writes.
type Layer struct {
	// Tree is as in an Entry, and holds Source.
	Tree, Source string
	// Part is set if this is a snapshot's Part for the very directory that it is a layer of.
	Part bool
}

// A Root lies beneath all entries. The zero Root is an empty, read-only directory.
type Root struct {
	// Layers are merged, the top one first.
	Layers []Layer
	// Upper, if set, is an empty directory on disk that takes the writes. They go to its subdirectory UpperDir.
	Upper Layer
}

// UpperDir is the name of overlayfs's upper directory, in a Root's Upper.
const UpperDir = "upper"

// Writable reports whether commands may write to the root itself.
func (r Root) Writable() bool { return r.Upper.Source != "" }

// A Plan is a whole root. Parents come before what lies in them.
type Plan struct {
	// Root is what the entries are put on.
	Root    Root
	Entries []Entry
	// Scratch is where --scratch is inside. DiskSize, unless it is 0, bounds the bytes
	// that may be added there and under the Root's Upper together.
	Scratch  string
	DiskSize int64
	// TmpSize bounds, in bytes, all Private directories and Overlay writes together.
	TmpSize int64
	// HostRoot makes all of /proc read-only: uid 0 owns the host's files there.
	HostRoot bool
	// SocketsGuarded is set if the plan counts on Landlock to guard the sockets in its binds.
	SocketsGuarded bool
	// Nested is set if the commands may make namespaces and mounts of their own.
	Nested bool
	// OwnKernel is set if the commands see the root through gVisor.
	OwnKernel bool
}
