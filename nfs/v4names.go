package nfs

import (
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

func (v v4) lookup(ctx context.Context, name Name) (Node, error) {
	x := v.begin(ctx, name.Dir)
	defer x.End()
	x.getattrIf(v.seen != nil)
	switch name.Base {
	case ".":
	case "..":
		x.Op(nfs4.OpLookupP, nil)
	default:
		x.OpNamed(nfs4.OpLookup, name.Base)
	}
	x.getFH()
	x.getattr(fileAttrs)
	if err := x.do(ctx); err != nil {
		return Node{}, err
	}
	x.see(name.Dir)
	node, err := x.node()
	return node, notDirIfLink(err)
}

// node is the partner of getFH and then getattr.
func (x compound) node() (node Node, err error) {
	if node.Handle, err = x.handle(); err == nil {
		node.Attr, err = x.attr()
	}
	if err != nil {
		return Node{}, err
	}
	return node, nil
}

// notDirIfLink is for an operation on a directory, which version 4 refuses in a special way if that is a symbolic link.
func notDirIfLink(err error) error {
	if errors.Is(err, Status(nfs4.ErrSymlink)) {
		return Status(nfs4.ErrNotDir)
	}
	return err
}

func shareFor(flag int) (share nfs4.Share) {
	if readable(flag) {
		share |= nfs4.ShareRead
	}
	if writable(flag) || flag&os.O_TRUNC != 0 {
		share |= nfs4.ShareWrite
	}
	return share
}

func (v v4) openFile(ctx context.Context, file Handle, flag int) (Rights, openState, error) {
	args := nfs4.OpenArgs{Access: shareFor(flag), Claim: nfs4.ClaimFH}
	if v.client.config.ReadOnly && args.Access&nfs4.ShareWrite != 0 {
		return 0, nil, syscall.EROFS
	}
	mayDelegate := args.Access == nfs4.ShareRead && v.client.config.Callbacks != nil
	if mayDelegate {
		if rights, open := v.openDelegated(ctx, file); open != nil {
			return rights, open, nil
		}
	}
	x := v.begin(ctx, file)
	defer x.End()
	if mayDelegate {
		x.OpenForReading(file.id)
	} else {
		x.Open(&args)
	}
	x.access(allRights) // A server lets those who may only execute a file open it for reading.
	x.getattrIf(v.seen != nil || mayDelegate)
	err := x.run(ctx, nfs4.OpOpen, new(nfs4.OpenRes).Code)
	if err == nil {
		_, err = x.handle()
	}
	if err != nil {
		return 0, nil, err
	}
	rights, err := x.rights(allRights)
	if refused(err) { // The open stands, so a DELAY here has not been waited out.
		rights, err = v.access(ctx, file, allRights)
	}
	if err != nil {
		return 0, nil, err
	}
	if attrs := new(nfs4.Attrs); (v.seen != nil || mayDelegate) && x.Result(nfs4.OpGetattr, attrs.Code) == nil {
		x.Describe(uint32(rights), attrs)
		v.seeAttrs(file, attrs, x.asked)
	}
	return rights, x.Keep(), nil
}

func (v v4) create(ctx context.Context, name Name, file newFile) (Node, openState, error) {
	switch {
	case v.client.config.ReadOnly:
		return Node{}, nil, syscall.EROFS
	case isDots(name.Base):
		return Node{}, nil, Status(nfs4.ErrExist)
	case file.mode.IsRegular():
		return v.createRegular(ctx, name, file)
	}
	args := nfs4.CreateArgs{
		Type: nfs4.FileType(typeNumber(file.mode)), Target: nfs4.Name(file.target),
		Device: nfs4.Device{Major: file.major, Minor: file.minor}, Name: nfs4.Name(name.Base), Attrs: v.newAttrs(file.mode, file.umask),
	}
	x := v.begin(ctx, name.Dir)
	defer x.End()
	x.Op(nfs4.OpSaveFH, nil)
	x.Op(nfs4.OpCreate, args.Code)
	x.getFH()
	x.getattr(fileAttrs)
	x.savedAttrsIf(v.changed != nil)
	var res nfs4.CreateRes
	if err := x.run(ctx, nfs4.OpCreate, res.Code); err != nil {
		return Node{}, nil, notDirIfLink(err)
	}
	node, err := x.made(ctx, name)
	x.notify(name.Dir, &res.Dir)
	return node, nil, err
}

// savedAttrsIf is getattrIf for the saved file.
func (x compound) savedAttrsIf(observed bool) {
	if observed {
		x.Op(nfs4.OpRestoreFH, nil)
		x.getattr(fileAttrs)
	}
}

// made is node for a file that x has made, and so asks again if the server has put the rest off.
func (x compound) made(ctx context.Context, name Name) (Node, error) {
	node, err := x.node()
	if refused(err) {
		node, err = x.v.lookup(ctx, name)
		x.Opened(node.Handle.id)
	}
	return node, err
}

func (v v4) createRegular(ctx context.Context, name Name, file newFile) (Node, openState, error) {
	args := nfs4.OpenArgs{
		Access: shareFor(file.flag), Create: true, Mode: nfs4.Guarded, Attrs: v.newAttrs(file.mode, file.umask),
		Name: nfs4.Name(name.Base),
	}
	if file.exclusive { // A session makes any create exactly once, but does not outlive a restart.
		args.Mode, args.Verifier = nfs4.Exclusive, rand.Uint64()
	}
	x := v.begin(ctx, name.Dir)
	defer x.End()
	x.Op(nfs4.OpSaveFH, nil)
	x.Open(&args)
	x.getattr(fileAttrs)
	if !file.keepOpen {
		x.CloseOpened()
	}
	x.savedAttrsIf(v.changed != nil)
	var res nfs4.OpenRes
	err := x.run(ctx, nfs4.OpOpen, res.Code)
	switch {
	case file.exclusive && (errors.Is(err, Status(nfs4.ErrNotSupp)) || errors.Is(err, Status(nfs4.ErrInval))):
		file.exclusive = false
		return v.createRegular(ctx, name, file)
	case errors.Is(err, Status(nfs4.ErrIsDir)), errors.Is(err, Status(nfs4.ErrSymlink)), errors.Is(err, Status(nfs4.ErrWrongType)):
		return Node{}, nil, Status(nfs4.ErrExist) // The name is that of a file which cannot be opened.
	case err != nil:
		return Node{}, nil, err
	}
	node, err := x.made(ctx, name)
	if !file.keepOpen {
		_ = x.Result(nfs4.OpClose, new(nfs4.Stateid).Code)
	}
	if x.notify(name.Dir, &res.Dir); err == nil && file.exclusive {
		node.Attr, err = v.clearVerifier(ctx, node.Handle)
	}
	if err != nil || !file.keepOpen {
		return node, nil, err
	}
	return node, x.Keep(), nil
}

// clearVerifier sets the times, in which a server keeps the verifier of an exclusive create.
func (v v4) clearVerifier(ctx context.Context, file Handle) (attr Attr, err error) {
	var update Update
	v.changed = func(u Update) { update = u }
	if err := v.setattr(ctx, file, Change{AtimeNow: true, MtimeNow: true}); err != nil || update.HasAfter {
		return update.After, err
	}
	return v.getattr(ctx, file)
}

// remove checks the type first, since version 4 has one operation for directories and for other files.
func (v v4) remove(ctx context.Context, name Name, isDir bool) error {
	check, wrongType, refusal := nfs4.OpNVerify, nfs4.ErrSame, nfs4.ErrIsDir
	if isDir {
		check, wrongType, refusal = nfs4.OpVerify, nfs4.ErrNotSame, nfs4.ErrNotDir
	}
	x := v.begin(ctx, name.Dir)
	defer x.End()
	x.Op(nfs4.OpSaveFH, nil)
	x.OpNamed(nfs4.OpLookup, name.Base)
	x.Op(check, (&nfs4.Attrs{Mask: nfs4.BitmapOf(nfs4.AttrType), Type: nfs4.TypeDir}).Code)
	mayBeDelegated := !isDir && v.client.config.Callbacks != nil
	if mayBeDelegated {
		x.getFH()
	}
	x.Op(nfs4.OpRestoreFH, nil)
	x.OpNamed(nfs4.OpRemove, name.Base)
	x.getattrIf(v.changed != nil)
	err := x.do(ctx)
	if err == nil && mayBeDelegated {
		_, err = x.handle()
	}
	var change nfs4.ChangeInfo
	if err == nil {
		err = x.result(nfs4.OpRemove, change.Code)
	}
	switch {
	case errors.Is(err, Status(wrongType)):
		return Status(refusal)
	case errors.Is(err, Status(nfs4.ErrExist)): // Some servers say that of a directory with entries.
		return Status(nfs4.ErrNotEmpty)
	case err != nil:
		return notDirIfLink(err)
	}
	x.notify(name.Dir, &change)
	return nil
}

func (v v4) rename(ctx context.Context, from, to Name) error {
	returnDelegations := v.beforeRename(ctx, from, to)
	x := v.begin(ctx, from.Dir)
	defer x.End()
	x.Op(nfs4.OpSaveFH, nil)
	x.PutFH(to.Dir.id)
	x.Op(nfs4.OpRename, (&nfs4.RenameArgs{From: nfs4.Name(from.Base), To: nfs4.Name(to.Base)}).Code)
	x.getattrIf(v.changed != nil)
	x.savedAttrsIf(v.changed != nil && from.Dir != to.Dir)
	var res nfs4.RenameRes
	err := x.run(ctx, nfs4.OpRename, res.Code)
	if returnDelegations(); err != nil {
		return notDirIfLink(err)
	}
	if x.notify(to.Dir, &res.To); from.Dir != to.Dir {
		x.notify(from.Dir, &res.From)
	}
	return nil
}

func (v v4) link(ctx context.Context, file Handle, name Name) error {
	x := v.begin(ctx, file)
	defer x.End()
	x.Op(nfs4.OpSaveFH, nil)
	x.PutFH(name.Dir.id)
	x.OpNamed(nfs4.OpLink, name.Base)
	x.getattrIf(v.changed != nil)
	x.savedAttrsIf(v.changed != nil)
	var change nfs4.ChangeInfo
	if err := x.run(ctx, nfs4.OpLink, change.Code); err != nil {
		return notDirIfLink(err)
	}
	x.notify(name.Dir, &change)
	x.notify(file, nil)
	return nil
}

// With rdattr_error, an entry whose attributes the server refuses does not fail the whole page.
var entryAttrs = fileAttrs.With(nfs4.AttrFileHandle, nfs4.AttrRdattrError)

func (v v4) readDir(ctx context.Context, dir Handle, from Cursor, size int) (page DirPage, err error) {
	// Ganesha takes a dircount of 0 to mean no entries.
	args := nfs4.ReaddirArgs{Cookie: from.Cookie, Verifier: from.Verifier, DirCount: uint32(size), MaxCount: uint32(size), Attrs: entryAttrs}
	x := v.begin(ctx, dir)
	defer x.End()
	x.direct(destinationOf(dir, false))
	x.getattrIf(v.seen != nil)
	x.Op(nfs4.OpReaddir, args.Code)
	x.Room(size)
	if err := x.do(ctx); err != nil {
		return DirPage{}, err
	}
	x.see(dir)
	err = x.result(nfs4.OpReaddir, func(c *nfs4.Coder) { page = v.decodePage(c) })
	if errors.Is(err, Status(nfs4.ErrNotSame)) { // The verifier is out of date.
		err = ErrBadCookie
	}
	return page, notDirIfLink(err)
}

func (v v4) decodePage(c *nfs4.Coder) (page DirPage) {
	var cookies nfs4.Verifier
	for cookies.Code(c); ; {
		var e nfs4.Entry
		if e.Code(c); e.End || c.In.Err() != nil {
			page.EOF = e.EOF
			return page
		}
		entry := Entry{Name: string(e.Name), FileID: e.Attrs.FileID, Next: Cursor{e.Cookie, uint64(cookies)}}
		if attr, err := v.attrOf(&e.Attrs); err == nil && e.Attrs.RdattrError == nfs4.OK && !isDots(entry.Name) {
			entry.Node, entry.HasAttr = Node{Handle{string(e.Attrs.FileHandle)}, attr}, true
		}
		page.Entries = append(page.Entries, entry)
	}
}

func (v v4) maxNames() int { return v.session.MaxOps() - 5 }

// beginBelow starts a COMPOUND on the file to which names lead from dir.
func (v v4) beginBelow(ctx context.Context, dir Handle, names []string) compound {
	x := v.begin(ctx, dir)
	for _, name := range names {
		x.OpNamed(nfs4.OpLookup, name)
	}
	return x
}

func (v v4) lookupPath(ctx context.Context, dir Handle, names []string) (parent Handle, _ Node, err error) {
	x := v.beginBelow(ctx, dir, names[:len(names)-1])
	defer x.End()
	x.getFH()
	x.OpNamed(nfs4.OpLookup, names[len(names)-1])
	x.getFH()
	x.getattr(fileAttrs)
	if err = x.do(ctx); err == nil {
		parent, err = x.handle()
	}
	if err != nil {
		return Handle{}, Node{}, err
	}
	node, err := x.node()
	return parent, node, err
}

func (v v4) readPath(ctx context.Context, dir Handle, names []string, p []byte) (Handle, ReadResult, error) {
	x := v.beginBelow(ctx, dir, names)
	defer x.End()
	x.read(p, 0)
	x.access(MayRead) // A server lets the owner read whatever the mode, and anyone who may execute.
	x.getFH()
	if err := x.do(ctx); err != nil {
		return Handle{}, ReadResult{}, err
	}
	result, err := x.readResult(p)
	if err != nil {
		return Handle{}, result, err
	}
	switch rights, err := x.rights(MayRead); {
	case err != nil:
		return Handle{}, result, err
	case rights == 0:
		return Handle{}, result, Status(nfs4.ErrAccess)
	}
	file, err := x.handle()
	return file, result, err
}

func (v v4) writePath(ctx context.Context, dir Handle, names []string, p []byte, perm fs.FileMode) (_ Handle, whole bool, _ error) {
	open := nfs4.OpenArgs{
		Access: nfs4.ShareWrite, Create: true, Mode: nfs4.Unchecked, Attrs: v.newAttrs(perm, 0), Name: nfs4.Name(names[len(names)-1]),
	}
	open.Attrs.Mask = open.Attrs.Mask.With(nfs4.AttrSize) // A size of 0 empties a file that exists.
	x := v.beginBelow(ctx, dir, names[:len(names)-1])
	defer x.End()
	x.Open(&open)
	x.Op(nfs4.OpWrite, (&nfs4.WriteArgs{Stateid: nfs4.CurrentStateid, Stable: nfs4.FileSync, Count: uint32(len(p))}).Code)
	x.Payload(p)
	x.CloseOpened()
	if err := x.run(ctx, nfs4.OpOpen, new(nfs4.OpenRes).Code); err != nil {
		return Handle{}, false, err
	}
	file, err := x.handle()
	if err != nil {
		return Handle{}, false, err
	}
	result, err := x.written(p)
	return file, result.n == len(p) && result.stable, err
}
