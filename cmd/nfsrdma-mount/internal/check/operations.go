package check

import (
	"bytes"
	"slices"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

// This file has the checks of the operations that only version 4 has.

func checkSession(t *trial) { t.main.must() }

func checkDestroy(t *trial) {
	c := t.newClient(false)
	c.must()
	c.destroySession()
	_, status := c.compound(shape{}, do(nfs4.OpSequence, &nfs4.SequenceArgs{Session: c.session.session, Sequence: 3}, new(nfs4.SequenceRes)))
	expectStatus("SEQUENCE in a destroyed session", status, nfs4.ErrBadSession)
}

func checkHandles(t *trial) {
	var f file
	t.main.must(t.main.putDir(), getfh(&f))
	expectBytes("GETFH", f.handle, t.dir.Bytes())
}

func checkSavedHandle(t *trial) {
	var f file
	t.main.must(t.main.putDir(), savefh, putfh(t.mount.Handles().Root().Bytes()), op{code: nfs4.OpRestoreFH}, getfh(&f))
	expectBytes("GETFH", f.handle, t.dir.Bytes())
}

func checkRootHandle(t *trial) {
	var f file
	t.main.must(op{code: nfs4.OpPutRootFH}, getfh(&f))
	expect(len(f.handle) > 0, "the root's handle is empty")
}

func checkLookupParent(t *trial) {
	var parent file
	t.main.must(t.main.putDir(), op{code: nfs4.OpLookupP}, getfh(&parent))
	t.lookup(parent.handle, t.name, nfs4.OK)
}

func checkVerify(t *trial) {
	c := t.main
	is := func(code nfs4.Op, kind nfs4.FileType) op {
		return do(code, &nfs4.Attrs{Mask: nfs4.BitmapOf(nfs4.AttrType), Type: kind}, nil)
	}
	c.must(c.putDir(), is(nfs4.OpVerify, nfs4.TypeDir), is(nfs4.OpNVerify, nfs4.TypeReg))
	c.want(nfs4.ErrNotSame, shape{}, c.putDir(), is(nfs4.OpVerify, nfs4.TypeReg))
	c.want(nfs4.ErrSame, shape{}, c.putDir(), is(nfs4.OpNVerify, nfs4.TypeDir))
}

func checkClose(t *trial) {
	f, _ := t.main.open(t.newName(), readWrite, true)
	t.main.close(f)
	_, status := t.main.try(shape{}, putfh(f.handle), readOp(f, 0, 4, new([]byte), new(bool)))
	expect(status != nfs4.OK, "the stateid of a closed file still reads")
}

func checkTwoReads(s shape) func(*trial) {
	return func(t *trial) {
		t.use(twoReads)
		f, data := t.fileOf(400)
		var first, second []byte
		t.main.want(nfs4.OK, s, putfh(f.handle), readOp(f, 0, 200, &first, new(bool)), readOp(f, 200, 200, &second, new(bool)))
		expectBytes("the first READ", first, data[:200])
		expectBytes("the second READ", second, data[200:])
	}
}

// checkReplay resends a RENAME as if its reply had been lost with the connection. To run twice it would have to fail.
func checkReplay(t *trial) {
	c := t.main
	from, to := t.newName(), t.newName()
	t.create(from)
	c.cache = true
	t.rename(from, to)
	c.cache = false
	first := c.last
	c.cut()
	const changeInfos = 40 // What comes earlier includes flags of SEQUENCE, which may be made anew.
	want := first.reply[len(first.reply)-changeInfos:]
	r := c.send("the resent RENAME", first)
	expectStatus("the resent RENAME", nfs4.Status(r.Uint32()), nfs4.OK)
	expect(bytes.HasSuffix(first.reply, want), "the resent RENAME gets another result")
}

func checkBind(t *trial) {
	c := t.main
	c.must()
	c.cut()
	var res nfs4.BindConn
	c.alone(do(nfs4.OpBindConn, &nfs4.BindConn{Session: c.session.session, Direction: nfs4.Fore}, &res))
	expect(res.Session == c.session.session && res.Direction == nfs4.Fore, "the result names another session or direction")
	c.must()
}

func checkAllocate(t *trial) {
	const size = 8192
	f := t.create(t.newName())
	t.main.must(putfh(f.handle), do(nfs4.OpAllocate, &nfs4.RangeArgs{Stateid: f.stateid, Length: size}, nil))
	got := t.getattr(f).size
	expect(got == size, "after %d bytes were allocated the size is %d", size, got)
}

func checkDeallocate(t *trial) {
	f, data := t.fileOf(1000)
	t.main.must(putfh(f.handle), do(nfs4.OpDeallocate, &nfs4.RangeArgs{Stateid: f.stateid, Offset: 100, Length: 500}, nil))
	clear(data[100:600])
	t.get(f, data, t.piece(), shape{})
}

func checkSeek(t *trial) {
	f, _ := t.fileOf(1000)
	var res nfs4.SeekRes
	t.main.must(putfh(f.handle), do(nfs4.OpSeek, &nfs4.SeekArgs{Stateid: f.stateid}, &res))
	expect(res.Offset == 0, "data that starts at 0 is found at %d", res.Offset)
}

func checkCopy(t *trial) {
	from, data := t.fileOf(1000)
	to := t.create(t.newName())
	var res nfs4.CopyRes
	args := nfs4.CopyArgs{From: from.stateid, To: to.stateid, Count: uint64(len(data)), Consecutive: true, Synchronous: true}
	last, status := t.main.try(shape{}, putfh(from.handle), savefh, putfh(to.handle), do(nfs4.OpCopy, &args, &res))
	if status == nfs4.ErrOffloadNoReqs {
		stop(NotOffered, "the server does not copy synchronously")
	}
	expectStatus(last.String(), status, nfs4.OK)
	expect(0 < res.Count && res.Count <= args.Count, "a COPY of %d bytes counts %d", args.Count, res.Count)
	t.get(to, data[:res.Count], t.piece(), shape{})
}

func checkXattrs(t *trial) {
	const name = "check"
	c, on, value := t.main, putfh(t.create(t.newName()).handle), noise(101)
	c.must(on, do(nfs4.OpSetXattr, &nfs4.SetXattrArgs{Name: name, Value: value}, new(nfs4.ChangeInfo)))
	var got nfs4.XattrValue
	c.must(on, named(nfs4.OpGetXattr, name, &got))
	expectBytes("GETXATTR", got, value)
	var list nfs4.ListXattrsRes
	c.must(on, do(nfs4.OpListXattrs, &nfs4.ListXattrsArgs{MaxCount: smallPage}, &list))
	expect(slices.Contains(list.Names, name), "LISTXATTRS lacks the name")
	c.must(on, named(nfs4.OpRemoveXattr, name, new(nfs4.ChangeInfo)))
	c.want(nfs4.ErrNoXattr, shape{}, on, named(nfs4.OpGetXattr, name, &got))
}
