package nfs

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"time"
)

// A Handle is a server's name for a file, which outlives renames and restarts. It is comparable.
type Handle struct{ id string }

const (
	maxHandle = 64
	maxName   = 255
	// maxPath bounds a path and the target of a symbolic link. The protocol has no limit; this is the one of Linux.
	maxPath = 4096
)

// NewHandle returns the Handle with the given bytes, which usually come from the MOUNT protocol. It takes up to 64,
// although a server of version 4 may give longer ones.
func NewHandle(b []byte) (Handle, error) {
	if len(b) == 0 || len(b) > maxHandle {
		return Handle{}, fmt.Errorf("nfs: a file handle has 1 to %d bytes, not %d", maxHandle, len(b))
	}
	return Handle{string(b)}, nil
}

// Bytes returns a copy of the bytes of h.
func (h Handle) Bytes() []byte { return []byte(h.id) }

// Handles makes the calls of the protocol itself, which name files by [Handle]. Its methods follow no symbolic
// links, buffer nothing, and return a refusal as a bare [Status].
type Handles struct {
	client    *Client
	protocol  protocol
	observers observers
	umask     fs.FileMode
	// state is the open that protocol goes through, if any.
	state openState
}

// Handles returns the by-handle side of c.
func (c *Client) Handles() Handles { return Handles{client: c, protocol: c.protocol} }

// Root returns the handle of the client's root.
func (h Handles) Root() Handle { return h.client.root }

// Getattr returns the attributes of file as the server has them.
func (h Handles) Getattr(ctx context.Context, file Handle) (Attr, error) {
	return h.protocol.getattr(ctx, file)
}

// Setattr changes the attributes of file. It first commits what any [File] has written there: a WRITE that went
// out later would undo a truncation or a time, or fail under a new owner or mode.
func (h Handles) Setattr(ctx context.Context, file Handle, change Change) error {
	// The reference makes a File that is opened meanwhile share this inode.
	ino := h.client.inodes.acquire(h.client.Handles(), file, "")
	defer h.client.inodes.refer(ino, -1)
	if change.Size != nil {
		if err := ino.endLock.Acquire(ctx, shareOfEnd); err != nil {
			return err
		}
		defer ino.endLock.Release(shareOfEnd)
	}
	if err := ino.flush(ctx); err != nil {
		return err
	}
	defer ino.changed()
	return h.protocol.setattr(ctx, file, change)
}

// Rights is a set of things that a user may do to a file.
type Rights uint32

// The rights of RFC 1813 §3.3.4.
const (
	MayRead Rights = 1 << iota
	MayLookup
	MayModify
	MayExtend
	MayDelete
	MayExecute

	allRights = MayExecute<<1 - 1
)

// Access returns those of the wanted rights that the server grants on file.
func (h Handles) Access(ctx context.Context, file Handle, want Rights) (Rights, error) {
	return h.protocol.access(ctx, file, want)
}

// Readlink returns the target of a symbolic link.
func (h Handles) Readlink(ctx context.Context, link Handle) (target string, err error) {
	return h.protocol.readlink(ctx, link)
}

// A ReadResult is the outcome of one READ.
type ReadResult struct {
	// N is the number of bytes read. It may be less than was asked for, even before the end of the file.
	N int
	// EOF reports that the bytes reach the end of the file. Some servers never set it.
	EOF bool
	// Size is the length of the file, or -1 if the server did not say.
	Size int64
}

// Read makes one READ straight into p, of no more than the client's read size.
func (h Handles) Read(ctx context.Context, file Handle, p []byte, offset int64) (ReadResult, error) {
	if offset < 0 {
		return ReadResult{}, syscall.EINVAL
	}
	p = p[:min(len(p), h.client.readSize)]
	return h.protocol.read(ctx, file, p, offset, destinationOf(file, h.client.config.SpreadReads))
}

// A WriteResult is the outcome of one WRITE.
type WriteResult struct {
	// N is the number of bytes written. It may be less than was sent, but is not zero unless that was.
	N int
	// Stable reports that the bytes are on stable storage. If not, they are once Commit has returned Verifier.
	Stable   bool
	Verifier uint64
}

// Write makes one WRITE straight from p, of no more than the client's write size.
// With stable it asks for FILE_SYNC, and otherwise for UNSTABLE.
func (h Handles) Write(ctx context.Context, file Handle, p []byte, offset int64, stable bool) (WriteResult, error) {
	if offset < 0 {
		return WriteResult{}, syscall.EINVAL
	}
	p = p[:min(len(p), h.client.writePool.size)]
	// One Commit reaches one server address, so only a stable write may be spread.
	res, err := h.protocol.write(ctx, file, p, offset, stable, destinationOf(file, stable && h.client.config.SpreadWrites))
	return WriteResult{N: res.n, Stable: res.stable, Verifier: res.verifier.fold()}, err
}

// Commit makes all that the server holds of file stable. It may have lost any write that had another verifier.
// Different server addresses give different verifiers, so that holds after a failover too.
func (h Handles) Commit(ctx context.Context, file Handle) (verifier uint64, err error) {
	result, err := h.protocol.commit(ctx, file, destinationOf(file, false))
	return result.fold(), err
}

// A Node is a file's handle with its attributes.
type Node struct {
	Handle Handle
	Attr   Attr
}

// A Name is one name in a directory.
type Name struct {
	Dir  Handle
	Base string
}

// isBase reports whether s can be one element of a path.
func isBase(s string) bool { return s != "" && !strings.ContainsAny(s, "/\x00") }

func (n Name) check() error {
	switch {
	case len(n.Base) > maxName:
		return syscall.ENAMETOOLONG
	case !isBase(n.Base):
		return syscall.EINVAL
	}
	return nil
}

// Lookup returns the file that has the given name.
func (h Handles) Lookup(ctx context.Context, name Name) (Node, error) {
	if err := name.check(); err != nil {
		return Node{}, err
	}
	return h.protocol.lookup(ctx, name)
}

func (h Handles) create(ctx context.Context, name Name, file newFile) (Node, error) {
	node, _, err := h.createAndOpen(ctx, name, file)
	return node, err
}

func (h Handles) createAndOpen(ctx context.Context, name Name, file newFile) (Node, openState, error) {
	if err := name.check(); err != nil {
		return Node{}, nil, err
	}
	if file.mode&fs.ModeSymlink == 0 {
		file.umask = h.umask
	}
	return h.protocol.create(ctx, name, file)
}

// WithUmask returns a view of h that makes files without the permissions in umask. Version 4.2 leaves that to the server,
// which ignores a umask in a directory that has a default ACL.
func (h Handles) WithUmask(umask fs.FileMode) Handles {
	h.umask = umask.Perm()
	return h
}

// Create makes a regular file with a GUARDED CREATE, or fails with EEXIST. If the server restarts during the call,
// that EEXIST can be about the very file that it made.
func (h Handles) Create(ctx context.Context, name Name, perm fs.FileMode) (Node, error) {
	return h.create(ctx, name, newFile{mode: perm &^ fs.ModeType})
}

// CreateExclusive is like Create, but at the cost of a second call its verdict holds across a restart.
func (h Handles) CreateExclusive(ctx context.Context, name Name, perm fs.FileMode) (Node, error) {
	return h.create(ctx, name, newFile{mode: perm &^ fs.ModeType, exclusive: true})
}

// Mkdir makes a directory.
func (h Handles) Mkdir(ctx context.Context, name Name, perm fs.FileMode) (Node, error) {
	return h.create(ctx, name, newFile{mode: perm&^fs.ModeType | fs.ModeDir})
}

// Symlink makes a symbolic link to target.
func (h Handles) Symlink(ctx context.Context, target string, name Name) (Node, error) {
	if err := checkPath(target); err != nil {
		return Node{}, err
	}
	return h.create(ctx, name, newFile{mode: fs.ModeSymlink | fs.ModePerm, target: target})
}

// Mknod makes a device, a named pipe, a socket or a regular file, as the type bits of mode say.
// Only a device has use for major and minor.
func (h Handles) Mknod(ctx context.Context, name Name, mode fs.FileMode, major, minor uint32) (Node, error) {
	switch mode.Type() {
	case 0, fs.ModeDevice, fs.ModeDevice | fs.ModeCharDevice, fs.ModeSocket, fs.ModeNamedPipe:
		return h.create(ctx, name, newFile{mode: mode, major: major, minor: minor})
	}
	return Node{}, syscall.EINVAL
}

// Remove removes a name that is not a directory's.
func (h Handles) Remove(ctx context.Context, name Name) error { return h.remove(ctx, name, false) }

// Rmdir removes an empty directory.
func (h Handles) Rmdir(ctx context.Context, name Name) error { return h.remove(ctx, name, true) }

func (h Handles) remove(ctx context.Context, name Name, isDir bool) error {
	if err := name.check(); err != nil {
		return err
	}
	return h.protocol.remove(ctx, name, isDir)
}

// Rename moves a file to another name in one step, replacing what had that name.
func (h Handles) Rename(ctx context.Context, from, to Name) (err error) {
	if err := cmp.Or(from.check(), to.check()); err != nil {
		return err
	}
	return h.protocol.rename(ctx, from, to)
}

// Link gives file one more name.
func (h Handles) Link(ctx context.Context, file Handle, name Name) error {
	if err := name.check(); err != nil {
		return err
	}
	return h.protocol.link(ctx, file, name)
}

// An Update is what a reply says about a file that the call has changed (RFC 1813 §2.6, wcc_data).
type Update struct {
	File Handle
	// Before is the file just before the change, if HasBefore. If it differs from what a cache holds, then some
	// other call has changed the file too.
	Before Stamp
	// After is the file just after the change, if HasAfter. Otherwise what a cache holds is out of date.
	After               Attr
	HasBefore, HasAfter bool
}

// A Stamp is the attributes that show whether a file has changed.
type Stamp struct {
	Size         int64
	Mtime, Ctime time.Time
	// Change is [Attr.Change]. Version 4 gives only that, and leaves the other fields zero.
	Change uint64
}

// Observe returns a view of h that tells observer of each file that a successful call changes, which saves a cache
// the GETATTR: the file of SETATTR, WRITE, COMMIT and LINK, and each directory that gains or loses a name.
//
// The observer runs before the call returns, and must not wait for the client. A [File] that the view opens calls
// it from other goroutines as well, and the replies to concurrent WRITEs come in any order.
func (h Handles) Observe(observer func(Update)) Handles {
	h.observers.changed = observer
	h.protocol = h.protocol.observed(h.observers)
	return h
}

// ObserveAttrs returns a view of h that tells observer of the attributes that replies carry beside their results, which
// saves a cache the GETATTR: those of the file in ACCESS, READLINK, OPEN and version 3's READ, and of the directory in
// LOOKUP and READDIR. They were true at the time asked or later, so a cache can order replies that overtake each other.
// The observer runs as that of [Handles.Observe] does.
func (h Handles) ObserveAttrs(observer func(file Node, asked time.Time)) Handles {
	h.observers.seen = observer
	h.protocol = h.protocol.observed(h.observers)
	return h
}

// Open returns a File for node. It makes no call and checks no permission: the server does so at each READ and
// WRITE. Of flag it heeds the access mode, O_APPEND and O_SYNC. A caller that picks the offsets of its appends
// leaves O_APPEND out.
//
// The File keeps the credential of ctx, and ctx governs it except through [File.WithContext].
func (h Handles) Open(ctx context.Context, node Node, flag int) *File {
	return h.open(ctx, node, nil, nameByID(node), flag)
}

func nameByID(node Node) string { return fmt.Sprintf("fileid %d", node.Attr.FileID) }

// OpenFile is like Open for a regular file, but makes one call, and returns all of the caller's rights on the file. It is
// for the caller to check those. With version 4 the server then holds the file open until the File has been closed and
// its data is stable, so that the file outlives its names; the server may refuse that. The file's attributes go to the
// observer of [Handles.ObserveAttrs].
func (h Handles) OpenFile(ctx context.Context, node Node, flag int) (*File, Rights, error) {
	rights, state, err := h.protocol.openFile(ctx, node.Handle, flag)
	if err != nil {
		return nil, 0, err
	}
	return h.open(ctx, node, state, nameByID(node), flag), rights, nil
}

// CreateFile is [Handles.Create], or with O_EXCL [Handles.CreateExclusive], that also opens the file as OpenFile does.
func (h Handles) CreateFile(ctx context.Context, name Name, flag int, perm fs.FileMode) (*File, Node, error) {
	node, state, err := h.createAndOpen(ctx, name, fileToOpen(flag, perm))
	if err != nil {
		return nil, Node{}, err
	}
	return h.open(ctx, node, state, nameByID(node), flag), node, nil
}

// WithOpen returns a view of h whose reads, writes and changes of size carry the stateid of f, a File from
// [Handles.OpenFile] or [Handles.CreateFile]. A server of version 4 then takes them as made through that open. The Files
// from the view's [Handles.Open] share the stateid. The view is only for that file, and does not keep f open.
// If f is nil, or the server holds no open for it, the view is h.
func (h Handles) WithOpen(f *File) Handles {
	if f == nil {
		return h
	}
	return h.through(f.state)
}

func (h Handles) through(state openState) Handles {
	if state != nil {
		h.protocol, h.state = h.protocol.through(state), state
	}
	return h
}

// Delegated reports whether the client holds a delegation for file. Getattr then makes no call, and no other client can
// change the file or its names unnoticed.
func (h Handles) Delegated(file Handle) bool {
	_, held := h.protocol.delegated(h.client.background, file)
	return held
}

// Stat is [Handles.Getattr] with a size that includes what Files have written so far. It flushes nothing.
func (h Handles) Stat(ctx context.Context, file Handle) (Attr, error) {
	end := h.UnflushedEnd(file)
	attr, err := h.Getattr(ctx, file)
	if err != nil {
		return Attr{}, err
	}
	attr.Size = max(attr.Size, end)
	return attr, nil
}

// UnflushedEnd returns the offset after the last byte that Files have written to file and that is not stable yet,
// or 0 if there is none. The true size is the greater of this and the size in the reply to a call made afterwards.
func (h Handles) UnflushedEnd(file Handle) (end int64) {
	ino := h.client.inodes.find(file)
	if ino == nil {
		return 0
	}
	ino.mu.Lock()
	defer ino.mu.Unlock()
	for _, e := range ino.queue.extents {
		end = max(end, e.end())
	}
	return end
}

// DropReadAhead makes every File that is open on file ask the server again, since another client has changed it.
// It does not wait, and leaves written data alone.
func (h Handles) DropReadAhead(file Handle) {
	if ino := h.client.inodes.find(file); ino != nil {
		ino.version.Add(1)
	}
}

// FSStat is the space and the number of files of a file system. Avail is the part of Free that the caller may use.
type FSStat struct {
	TotalBytes, FreeBytes, AvailBytes uint64
	TotalFiles, FreeFiles, AvailFiles uint64
}

// StatFS returns the usage of the file system that holds file.
func (h Handles) StatFS(ctx context.Context, file Handle) (FSStat, error) {
	return h.protocol.statFS(ctx, file)
}

// FSInfo is what a server can do on a file system, and what it prefers. [Client.Sizes] has the sizes in use.
type FSInfo struct {
	// The largest and the preferred size of a READ and of a WRITE, and what each should be a multiple of.
	ReadMax, ReadPref, ReadMult    uint32
	WriteMax, WritePref, WriteMult uint32
	// DirPref is the preferred size of a directory page.
	DirPref     uint32
	MaxFileSize uint64
	// TimeDelta is the precision of the server's times.
	TimeDelta time.Duration
	// Links and Symlinks report hard and symbolic links, and CanSetTime that a [Change] can set times.
	Links, Symlinks, CanSetTime bool
	// Homogeneous reports that [PathConf] is the same for every file.
	Homogeneous bool
}

// FSInfo describes the file system that holds file.
func (h Handles) FSInfo(ctx context.Context, file Handle) (FSInfo, error) {
	return h.protocol.fsInfo(ctx, file)
}

// PathConf is a server's rules for names and links, as pathconf(3) gives them.
type PathConf struct {
	// LinkMax is the most hard links to one file, and NameMax the most bytes in a name.
	LinkMax, NameMax uint32
	// NoTrunc reports that a longer name is refused, not cut. ChownRestricted, that only root gives files away.
	NoTrunc, ChownRestricted        bool
	CaseInsensitive, CasePreserving bool
}

// PathConf returns the rules that hold for file.
func (h Handles) PathConf(ctx context.Context, file Handle) (PathConf, error) {
	return h.protocol.pathConf(ctx, file)
}
