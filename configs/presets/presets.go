// Package presets embeds the presets that egressbox ships.
package presets

import "embed"

// Files holds NAME.toml for each preset.
//
//go:embed *.toml
var Files embed.FS
