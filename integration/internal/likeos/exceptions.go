//go:build linux

package likeos

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// These functions inspect the local side to recognise the cases that are skipped, or in which any error is accepted.

func hasNUL(name string) bool { return strings.Contains(name, "\x00") }

// isRoot reports whether name leads to the root, which must stay open to its owner for the history to go on.
func isRoot(name string) bool {
	root, rootErr := os.Stat(".")
	info, err := os.Stat(name)
	return rootErr == nil && err == nil && os.SameFile(root, info)
}

// denies reports whether the user lacks a right to the directory that holds name.
func denies(name string, right uint32) bool {
	dir, _ := path.Split(strings.TrimRight(name, "/"))
	if dir = strings.TrimRight(dir, "/"); dir == "" {
		return false // The root stays open.
	}
	return errors.Is(unix.Faccessat2(unix.AT_FDCWD, dir, right, unix.AT_EACCESS), unix.EACCES)
}

// bothFaulty reports whether each path of a Link or a Rename could make it fail by itself.
func bothFaulty(from, to string) bool {
	source, fromErr := os.Lstat(from)
	_, toErr := os.Lstat(to)
	if denies(to, unix.W_OK|unix.X_OK) {
		return fromErr != nil || source.IsDir()
	}
	return fromErr != nil && (!errors.Is(toErr, fs.ErrNotExist) || denies(from, unix.X_OK))
}

// removeAllDiffers reports the names on which the client's RemoveAll departs from os.RemoveAll on purpose. The latter
// empties "/" and ".." before it fails, may overlook a NUL, and needs the right to read the parent.
func removeAllDiffers(name string) bool {
	base := path.Base(name)
	return base == "/" || base == ".." || base == "." && strings.HasSuffix(name, "/") || hasNUL(name) ||
		denies(name, unix.R_OK)
}
