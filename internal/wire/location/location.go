// Package location tells a place on a server from a local path.
package location

import "strings"

// IsRemote reports whether a command's argument is meant as a source rather than a local path. The rule is scp's:
// it is an nfs:// URL, or has a colon before its first slash. So a local name with a colon is written "./a:b".
func IsRemote(arg string) bool {
	first, _, _ := strings.Cut(arg, "/")
	return strings.IndexByte(first, ':') > 0
}
