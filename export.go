package nfsrdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"

	"github.com/nfsrdma/nfsrdma/internal/wire/mount3"
)

// maxListed bounds the items of a server's list that go into a message.
const maxListed = 8

// A grant is an export, or a path below one, that MNT has opened.
type grant struct {
	mount3.MntRes
	server *mountd
	dir    string // As it was sent.
	// exports is the server's export list, if it was asked for and given. What it names is sure to be a directory.
	exports []string

	released sync.Once
}

// release gives the export back, once.
func (g *grant) release() { g.released.Do(func() { g.server.umnt(g.dir) }) }

// mountHolder mounts the export that holds a clean, absolute path. With wholeFirst it asks for the path itself
// before that, so that the server resolves it, with its own rights and its own meaning of each link.
func (m *mountd) mountHolder(ctx context.Context, target string, wholeFirst bool) (*grant, *Error) {
	exports := m.exports(ctx)
	ctx, cancel := context.WithTimeout(ctx, m.env.stageLimit)
	defer cancel()

	g := &grant{server: m, exports: exports}
	var err error
	holder, listed := longestHolder(exports, target)
	rest, _ := below(holder, target)
	switch {
	case !listed:
		// The list may be hidden or partial, or the path may reach an export through a link on the server.
		g.dir, g.MntRes, err = m.mntFirst(ctx, withAncestors(target)...)
	case wholeFirst && rest != "":
		g.dir, g.MntRes, err = m.mntFirst(ctx, target, holder) // Some servers open only the export itself.
	default:
		g.dir, g.MntRes, err = m.mntFirst(ctx, holder)
	}
	_, wasRefused := errors.AsType[*refusal](err)
	hint := hintMountLog
	switch {
	case err == nil:
		return g, nil
	case wasRefused && !listed && len(exports) > 0:
		err, hint = &notExported{target, err}, "the server exports "+quoteList(exports)
	case errors.Is(err, fs.ErrPermission):
		hint = hintDenied
	case wasRefused && !listed:
		hint = "the server lists no exports: check the path against its /etc/exports"
	}
	return nil, failure(StageMount, m.address, err, hint)
}

// mountExactly mounts dir and nothing above it.
func (m *mountd) mountExactly(ctx context.Context, dir string) (*grant, *Error) {
	ctx, cancel := context.WithTimeout(ctx, m.env.stageLimit)
	defer cancel()
	result, err := m.mnt(ctx, dir)
	if err != nil {
		return nil, failure(StageMount, m.address, err, hintMountLog)
	}
	return &grant{MntRes: result, server: m, dir: dir}, nil
}

// mntFirst tries each of dirs until one is not refused. If all are refused it returns the first refusal.
func (m *mountd) mntFirst(ctx context.Context, dirs ...string) (_ string, _ mount3.MntRes, first error) {
	for _, dir := range dirs {
		result, err := m.mnt(ctx, dir)
		if _, wasRefused := errors.AsType[*refusal](err); !wasRefused {
			return dir, result, err
		}
		first = cmp.Or(first, err)
	}
	return "", mount3.MntRes{}, first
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

// longestHolder returns the export that has most whole components in common with target, and none besides.
func longestHolder(exports []string, target string) (holder string, found bool) {
	shortest := ""
	for _, export := range exports {
		if rest, ok := below(export, target); ok && (!found || len(rest) < len(shortest)) {
			holder, shortest, found = export, rest, true
		}
	}
	return holder, found
}

// below returns the part of a clean, absolute target that lies below dir, which is "" for dir itself.
func below(dir, target string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(target+"/", strings.TrimSuffix(path.Clean("/"+dir), "/")+"/")
	return strings.TrimSuffix(rest, "/"), ok
}

func quoteList(names []string) string {
	var quoted []string
	for _, name := range names[:min(len(names), maxListed)] {
		quoted = append(quoted, strconv.Quote(name))
	}
	if more := len(names) - maxListed; more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), more)
	}
	return strings.Join(quoted, ", ")
}

// notExported is a path outside every export. It matches fs.ErrNotExist, whatever status the server chose.
type notExported struct {
	path  string
	cause error
}

func (e *notExported) Error() string   { return fmt.Sprintf("no export holds %q", e.path) }
func (e *notExported) Unwrap() []error { return []error{fs.ErrNotExist, e.cause} }
