package mountd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
)

// MountExport mounts the export that holds target, which is a clean, absolute path. With targetFirst it first asks for
// target itself, so that the server resolves the path, with its own rights and its own meaning of each link.
func (c *Client) MountExport(ctx context.Context, target string, targetFirst bool) (*Mount, error) {
	exports := c.exports(ctx)
	export, listed := FindExport(exports, target)
	candidates := []string{export}
	if !listed {
		// The list may be hidden or partial, or the path may reach an export through a link on the server.
		candidates = withAncestors(target)
	} else if rest, _ := Below(export, target); targetFirst && rest != "" {
		candidates = []string{target, export} // Some servers mount only the export itself.
	}
	m, err := c.Mount(ctx, candidates...)
	if err == nil {
		m.Exports = exports
	} else if refusal, refused := errors.AsType[*RefusedError](err); refused && !listed {
		if len(exports) > 0 {
			return nil, &NotExportedError{Exports: exports, path: target, cause: err}
		}
		refusal.NoExports = true
	}
	return m, err
}

// withAncestors returns a clean, absolute path and then each directory above it.
func withAncestors(name string) []string {
	names := []string{name}
	for name != "/" {
		name = path.Dir(name)
		names = append(names, name)
	}
	return names
}

// FindExport returns the deepest of exports that is target or a directory above it.
func FindExport(exports []string, target string) (deepest string, found bool) {
	shortest := ""
	for _, export := range exports {
		if rest, ok := Below(export, target); ok && (!found || len(rest) < len(shortest)) {
			deepest, shortest, found = export, rest, true
		}
	}
	return deepest, found
}

// Below returns the part of a clean, absolute target that lies below dir, which is "" for dir itself.
func Below(dir, target string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(target+"/", strings.TrimSuffix(path.Clean("/"+dir), "/")+"/")
	return strings.TrimSuffix(rest, "/"), ok
}

// A NotExportedError is a path outside every export. It matches fs.ErrNotExist, whatever status the server chose.
type NotExportedError struct {
	// Exports is the server's export list.
	Exports []string

	path  string
	cause error
}

func (e *NotExportedError) Error() string   { return fmt.Sprintf("no export holds %q", e.path) }
func (e *NotExportedError) Unwrap() []error { return []error{fs.ErrNotExist, e.cause} }
