package plan

// A PartKind says which writes a Part holds. The values are stored with each snapshot.
type PartKind string

// The kinds.
const (
	RootPart    PartKind = "root"
	PrivatePart PartKind = "private"
	OverlayPart PartKind = "overlay"
)

// A Part is one layer of a snapshot: what was written to the root, to a Private directory or to an Overlay.
type Part struct {
	Kind PartKind
	// Dest is where that is, inside.
	Dest string
	// Dir is the layer's name in the snapshot's directory.
	Dir string
}

// A Capture asks a runtime to copy a sandbox's private files.
type Capture struct {
	// Store is a host directory. Draft, which takes the copy, and Parent are relative to it.
	Store, Draft string
	// Parent is the snapshot from which the sandbox was started, if any, and Inherited are its parts.
	Parent    string
	Inherited []Part
	// Without has text to take out of files, by their paths inside.
	Without map[string][]byte
}

// Captured is what a Capture has copied.
type Captured struct {
	Parts []Part
	Size  int64
	// Changed has some of the paths that commands changed meanwhile.
	Changed []string
	// Dropped has the generated files that commands have edited. Those are never kept.
	Dropped []string
}
