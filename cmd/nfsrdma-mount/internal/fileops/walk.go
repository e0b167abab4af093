package fileops

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

const (
	// maxListers bounds the directories that are read at a time. Taking files from several directories at once also
	// suits a server, which makes the changes to any one directory in turn.
	maxListers = 16
	// maxDepth stops a server that makes up directories without end.
	maxDepth = 256
)

// A visitor does the work of a walk in one directory. Its methods are called concurrently.
type visitor interface {
	// listed is called first, with the entries of the directory.
	listed(ctx context.Context, entries []fs.DirEntry)
	// visit is called for each entry that is not a directory.
	visit(ctx context.Context, f *file)
	// visited is called once, when the last call of visit has returned. Calls of enter can still follow.
	visited()
	// enter returns the visitor for a subdirectory, or nil to leave that out. An error ends the whole walk.
	enter(ctx context.Context, dir *file) (visitor, error)
}

// An unreadableVisitor is a visitor that deals with a failure to read its directory, which the walker then does not report.
type unreadableVisitor interface {
	// unreadable is called before listed.
	unreadable(err error)
}

// A walker goes through a tree, and follows no symbolic link.
//
// Listers read directories, and hand their files to a fixed number of workers. A lister gives a subdirectory to a new
// lister if the limit allows one, and otherwise goes into it itself, so no queue of directories builds up.
type walker struct {
	// report is told of the errors after which the walk goes on.
	report func(error)

	files   chan listedFile
	listers sync.WaitGroup
	// extraListers holds an element for each lister but the first.
	extraListers chan struct{}
	// fatal is the first error that ends the walk. The files that are under way are still finished.
	fatal atomic.Pointer[error]
}

type listedFile struct {
	*file
	dir *visitedDir
}

// A visitedDir counts the files of a directory that are under way, and one more while its lister hands them out.
type visitedDir struct {
	visitor
	pending atomic.Int32
}

func (d *visitedDir) done() {
	if d.pending.Add(-1) == 0 {
		d.visited()
	}
}

// errTooDeep ends a whole walk, because the siblings of a directory that is too deep could be endless too.
var errTooDeep = errors.New("the tree is too deep")

// walk visits all that is below top, with at most jobs files at a time. It returns the error that ended it early.
func walk(ctx context.Context, top *file, v visitor, jobs int, report func(error)) error {
	w := &walker{report: report, files: make(chan listedFile)}
	w.extraListers = make(chan struct{}, min(jobs, maxListers)-1)
	var workers sync.WaitGroup
	for range jobs {
		workers.Go(func() {
			for f := range w.files {
				f.dir.visit(ctx, f.file)
				f.dir.done()
			}
		})
	}
	w.list(ctx, top, v, 0)
	w.listers.Wait()
	close(w.files)
	workers.Wait()
	if err := w.fatal.Load(); err != nil {
		return *err
	}
	return ctx.Err()
}

func (w *walker) end(err error) { w.fatal.CompareAndSwap(nil, &err) }

func (w *walker) ended(ctx context.Context) bool { return w.fatal.Load() != nil || ctx.Err() != nil }

// list hands out the files of dir, and then goes on to its subdirectories.
func (w *walker) list(ctx context.Context, dir *file, v visitor, depth int) {
	for _, sub := range w.handOutFiles(ctx, dir, v) {
		if w.ended(ctx) {
			return
		}
		select {
		case w.extraListers <- struct{}{}:
			w.listers.Go(func() {
				w.descend(ctx, sub, v, depth+1)
				<-w.extraListers
			})
		default:
			w.descend(ctx, sub, v, depth+1)
		}
	}
}

func (w *walker) descend(ctx context.Context, dir *file, parent visitor, depth int) {
	if depth > maxDepth {
		w.end(fmt.Errorf("%w: more than %d directories deep", errTooDeep, maxDepth))
	} else if v, err := parent.enter(ctx, dir); err != nil {
		w.end(err)
	} else if v != nil {
		w.list(ctx, dir, v, depth)
	}
}

func (w *walker) handOutFiles(ctx context.Context, dir *file, v visitor) (subdirectories []*file) {
	in := &visitedDir{visitor: v}
	in.pending.Add(1)
	defer in.done()
	entries, err := dir.FS.ReadDir(ctx, dir)
	if errors.Is(err, syscall.ENAMETOOLONG) { // Long names would otherwise keep an endless tree short of maxDepth.
		w.end(fmt.Errorf("%w: %w", errTooDeep, Reason(err)))
	} else if u, ok := v.(unreadableVisitor); ok && err != nil {
		u.unreadable(err)
	} else if err != nil {
		w.report(failed("read directory", dir.Path, err))
	}
	v.listed(ctx, entries)
	seen := make(map[string]bool, len(entries))
	for _, entry := range entries {
		if w.ended(ctx) {
			break
		}
		switch f, err := admit(dir.Path, entry, seen); {
		case err != nil:
			w.report(err)
		case f.info.IsDir():
			subdirectories = append(subdirectories, f)
		default:
			in.pending.Add(1)
			w.files <- listedFile{f, in}
		}
	}
	return subdirectories
}

// admit turns an entry into a file, unless its name could lead somewhere else than to a new entry of a directory.
func admit(dir Path, entry fs.DirEntry, seen map[string]bool) (*file, error) {
	name := entry.Name()
	if name == "" || isDots(name) || strings.ContainsAny(name, "/\x00") {
		return nil, fmt.Errorf("omitting illegal name '%s' in '%s'", name, dir.Label)
	}
	if seen[name] {
		return nil, fmt.Errorf("omitting repeated name '%s' in '%s'", name, dir.Label)
	}
	seen[name] = true
	p := dir.child(name)
	info, err := entry.Info()
	if err != nil {
		return nil, failed("stat", p, err)
	}
	return p.with(info), nil
}
