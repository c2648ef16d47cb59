// Package tools embeds the profiles that egressbox ships for --tool.
package tools

import "embed"

// Files holds NAME.toml for each profile.
//
//go:embed *.toml
var Files embed.FS
