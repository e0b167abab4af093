package fusefs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/internal/metacache"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// openExec marks the kernel's own open of a program that it is about to run.
const openExec = 0x20

// A file is one open of a regular file. Its reads and writes carry the credential of whoever opened it.
type file struct {
	*nfs.File
	// serverOpen, unless nil, keeps the file open on the server. File and each writer make their calls under it.
	serverOpen         *nfs.File
	node               *node
	credential         rpc.Credential
	readable, writable bool
	uncached           bool // Its reads and writes go past the kernel's pages.
	closing            closeState
	writeState
}

// mappable reports whether a program can write to f through a mapping.
func (f *file) mappable() bool { return f.readable && f.writable }

func (fs *fileSystem) file(fh uint64) *file {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.files[fh]
}

func rightsToOpen(flags uint32) nfs.Rights {
	if flags&openExec != 0 {
		return nfs.MayExecute
	}
	switch flags & syscall.O_ACCMODE {
	case syscall.O_RDONLY:
		return nfs.MayRead
	case syscall.O_WRONLY:
		return nfs.MayModify
	}
	return nfs.MayRead | nfs.MayModify
}

func (fs *fileSystem) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return fs.serve(cancel, &in.InHeader, func(ctx context.Context, n *node) error {
		return fs.open(ctx, n, in.Pid, in.Flags, out)
	})
}

// open counts the file as open before it asks the server, so that an unlink either hides it or has made it stale.
func (fs *fileSystem) open(ctx context.Context, n *node, pid, flags uint32, out *fuse.OpenOut) error {
	release, err := fs.claim(ctx, n)
	if err != nil {
		return err
	}
	fs.mu.Lock()
	n.opens++
	fs.mu.Unlock()
	release()
	defer fs.endOpen(ctx, n)
	var serverOpen *nfs.File
	if fs.needsServerOpen(ctx, n, flags) {
		serverOpen, err = fs.openOnServer(ctx, n, pid, flags)
	} else {
		err = fs.validateOpen(ctx, n, pid, rightsToOpen(flags))
	}
	if err != nil {
		return err
	}
	if err = fs.validatePages(ctx, fs.register(ctx, n, serverOpen, flags, out), false); err != nil {
		fs.release(ctx, out.Fh)
	}
	out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
	return err
}

// needsServerOpen reports whether to send OPEN. Under nocto a reader does without, if the cache can answer for it and
// no lock could need the open.
func (fs *fileSystem) needsServerOpen(ctx context.Context, n *node, flags uint32) bool {
	if !fs.version4 || fs.serverLocks || !fs.config.NoCloseToOpen || flags&syscall.O_ACCMODE != syscall.O_RDONLY {
		return fs.version4
	}
	rights, cached := fs.cachedRights(ctx, n)
	return !cached || rights&rightsToOpen(flags) == 0
}

// openOnServer is validateOpen by an OPEN, whose reply has the caller's rights and the attributes too.
func (fs *fileSystem) openOnServer(ctx context.Context, n *node, pid, flags uint32) (opened *nfs.File, _ error) {
	fs.mu.Lock()
	file := n.withSize()
	fs.mu.Unlock()
	rights, refreshed, err := fs.askRightsBy(ctx, n, func(h nfs.Handles) (rights nfs.Rights, err error) {
		opened, rights, err = h.OpenFile(ctx, file, int(flags&syscall.O_ACCMODE))
		return rights, err
	})
	switch {
	case errors.Is(err, syscall.ENOENT): // The file has gone, but its name may be another's by now.
		return nil, syscall.ESTALE
	case errors.Is(err, syscall.EACCES): // The refusal has no attributes, and the cached ones may not explain it.
		return nil, cmp.Or(fs.refresh(ctx, n), err)
	case err != nil:
		return nil, err
	}
	if err = fs.checkRights(ctx, n, rights, rightsToOpen(flags)); err == nil && !refreshed {
		err = fs.refresh(ctx, n)
	}
	if err == nil {
		err = fs.checkName(ctx, n, pid)
	}
	if err != nil {
		closeWithoutFlush(opened)
		return nil, err
	}
	return opened, nil
}

// validateOpen is the open half of close-to-open: it asks whether n has changed, and whether the caller may open it.
func (fs *fileSystem) validateOpen(ctx context.Context, n *node, pid uint32, want nfs.Rights) error {
	fs.mu.Lock()
	rights, current := n.Rights(fs.client.Credential(ctx))
	fs.mu.Unlock()
	var refreshed bool
	var err error
	if nfs.Rights(rights)&want == want {
		refreshed = current && fs.config.NoCloseToOpen
	} else { // One ACCESS answers both questions.
		var granted nfs.Rights
		if granted, refreshed, err = fs.askRights(ctx, n); err == nil {
			err = fs.checkRights(ctx, n, granted, want)
		}
		want = 0
	}
	if err == nil && !refreshed {
		err = fs.refresh(ctx, n)
	}
	if err == nil {
		err = fs.checkName(ctx, n, pid)
	}
	if err == nil && want != 0 { // The cached rights hold unless the file has changed.
		err = fs.permit(ctx, n, want)
	}
	return err
}

// checkName returns ESTALE, which makes the kernel walk the path again, if the name that it has cached for a regular
// file may be another file's by now. A thread that then comes back to the same file is let through: it has not come by
// that name, but by a bind mount or /dev/fd.
func (fs *fileSystem) checkName(ctx context.Context, n *node, pid uint32) error {
	fs.mu.Lock()
	dir, base := fs.parent(n)
	regular, unlinked, moved := n.Attr.Mode.IsRegular(), n.Attr.Nlink == 0, n.mayHaveMoved
	rewalked, movedFrom := takeThread(&n.rewalking, pid), n.movedFrom
	fs.mu.Unlock()
	switch {
	case movedFrom != nil && !rewalked: // The open may have come by the old name.
		fs.awaitDentries(ctx, movedFrom, longExpiryWait)
		fs.mu.Lock()
		defer fs.mu.Unlock()
		if n.movedFrom == movedFrom {
			n.movedFrom = nil
		}
		n.rewalking = metacache.AppendBounded(n.rewalking, pid, maxRefused)
		return syscall.ESTALE
	case regular && unlinked: // A server may answer for a while about a file that it has removed.
		return syscall.ESTALE
	case !regular || !moved || rewalked || dir == nil:
		return nil
	}
	asked := fs.now()
	found, err := fs.handles.Lookup(ctx, dir.child(base))
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if errors.Is(err, syscall.ENOENT) || err == nil && found.Handle != n.Handle {
		n.rewalking = metacache.AppendBounded(n.rewalking, pid, maxRefused)
		return syscall.ESTALE
	}
	n.mayHaveMoved = n.ChangedAt > asked
	return nil
}

// register opens n without asking the server. It takes over serverOpen, which may be nil.
func (fs *fileSystem) register(ctx context.Context, n *node, serverOpen *nfs.File, flags uint32, out *fuse.OpenOut) *file {
	mode := int(flags & syscall.O_ACCMODE)
	f := &file{
		serverOpen: serverOpen, node: n, credential: fs.client.Credential(ctx),
		readable: mode != syscall.O_WRONLY, writable: mode != syscall.O_RDONLY,
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	f.File = fs.openData(f, mode)
	f.writer = f.File
	if flags&openDirect == 0 {
		f.EnableReadAhead()
	}
	// An append must bypass the pages, since the kernel's idea of the end can be out of date; but an old kernel
	// could then not map the file. A lone writer bypasses them to save a copy.
	appends := f.writable && flags&syscall.O_APPEND != 0 && (!f.readable || fs.kernel.mapsUncachedFiles())
	f.uncached = appends || !f.readable && !slices.ContainsFunc(n.files, func(f *file) bool { return f.readable })
	if f.uncached {
		out.OpenFlags |= fuse.FOPEN_DIRECT_IO
	}
	// Only locks need to know when a reader closes. Most mounts of version 3 never see one, and save the request.
	if !f.writable && !fs.serverLocks && !fs.hasLocked.Load() {
		out.OpenFlags |= fuse.FOPEN_NOFLUSH
		f.closing.unreported = true
	}
	n.opens++
	n.files = append(n.files, f)
	out.Fh = fs.newID()
	fs.files[out.Fh] = f
	return f
}

// openData returns a new way to the data of f. The caller holds fs.mu.
func (fs *fileSystem) openData(f *file, mode int) *nfs.File {
	n := f.node
	handles := fs.handles.WithOpen(f.serverOpen).Observe(func(u nfs.Update) { fs.absorbWrite(n, u) })
	return handles.Open(nfs.WithCredential(fs.ctx, f.credential), n.withSize(), mode)
}

// withSize returns n in the client's terms, with the length that unflushed writes give it. The caller holds fs.mu.
func (n *node) withSize() nfs.Node {
	attr := nfs.Attr(n.Attr)
	attr.Size = n.Size()
	return nfs.Node{Handle: n.Handle, Attr: attr}
}

// Release ends the locks of an open, and flushes what was written through a mapping, or by a program that was killed.
// Nobody is left to tell of a failure.
func (fs *fileSystem) Release(cancel <-chan struct{}, in *fuse.ReleaseIn) {
	fs.serveFile(cancel, &in.InHeader, in.Fh, func(ctx context.Context, f *file) error {
		fs.endOpenLocks(ctx, f)
		repeated, err := fs.flushOnce(ctx, f)
		// If the mount is ending, the file stays open, so that the last flush waits for its data.
		if ctx.Err() == nil {
			if !repeated {
				fs.logLoss(err)
			}
			fs.release(ctx, in.Fh)
		}
		return nil
	})
}

// release closes a file, without a flush.
func (fs *fileSystem) release(ctx context.Context, fh uint64) {
	fs.mu.Lock()
	f := fs.files[fh]
	delete(fs.files, fh)
	f.node.files = slices.DeleteFunc(f.node.files, func(other *file) bool { return other == f })
	writer := f.writer
	fs.mu.Unlock()
	closeWithoutFlush(f.File, writer, f.serverOpen)
	fs.endOpen(ctx, f.node)
}

// ended is a context under which a method of nfs.File does what it can without waiting.
var ended = func() context.Context {
	ctx, end := context.WithCancel(context.Background())
	end()
	return ctx
}()

// closeWithoutFlush closes files at once, and skips nil. The client goes on sending what they wrote, and keeps the
// server's opens until that is done.
func closeWithoutFlush(files ...*nfs.File) {
	for _, f := range files {
		if f != nil {
			f.WithContext(ended).Close()
		}
	}
}

// endOpen ends one open of n, and with the last one its hidden names.
func (fs *fileSystem) endOpen(ctx context.Context, n *node) {
	fs.mu.Lock()
	n.opens--
	// A removal that is under way may yet hide it.
	tidy := n.opens == 0 && (n.hiddenLinks > 0 || n.busy != nil)
	fs.mu.Unlock()
	if !tidy {
		return
	}
	if release, err := fs.claim(ctx, n); err == nil {
		defer release()
		fs.removeHidden(ctx, fs.hiddenNames(func(_ nfs.Name, of *node) bool { return of == n && n.opens == 0 }))
	}
}

func (fs *fileSystem) openFiles() []*file {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return slices.Collect(maps.Values(fs.files))
}

// flushFiles makes stable all that has been written, through mappings too.
func (fs *fileSystem) flushFiles(ctx context.Context) (err error) {
	for _, f := range fs.openFiles() {
		if f.mappable() {
			fs.kernel.dropPages(f.node.id, 0, 0)
		}
		if repeated, flushErr := fs.flushOnce(ctx, f); !repeated && !errors.Is(flushErr, os.ErrClosed) {
			err = errors.Join(err, flushErr)
		}
	}
	return err
}

// closeFiles closes the files whose release the kernel dropped at the unmount. They have been flushed.
func (fs *fileSystem) closeFiles() {
	for _, f := range fs.openFiles() {
		fs.mu.Lock()
		writer := f.writer
		fs.mu.Unlock()
		closeWithoutFlush(f.File, writer, f.serverOpen)
	}
}
