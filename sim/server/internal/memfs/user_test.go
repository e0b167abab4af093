package memfs_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
)

func TestDataFollowsTheModeExceptForItsOwner(t *testing.T) {
	const change = nfs3.AccessModify | nfs3.AccessExtend
	for _, test := range []struct {
		user        memfs.User
		mode        uint32
		read, write bool
		access      uint32
	}{
		{alice, 0o077, true, true, 0},
		{root, 0o000, true, true, nfs3.AccessRead | change},
		{bob, 0o642, true, false, nfs3.AccessRead},
		{carol, 0o642, false, true, change},
		{carol, 0o771, true, false, nfs3.AccessExecute},
	} {
		tr := newTree(t, "f")
		tr.ok(tr.set(alice, "f", mode(test.mode)))
		r, _ := tr.read(test.user, 0, 1)
		assert.Equal(t, test.read, r.Status == nfs3.OK, "%+v", test)
		assert.Equal(t, test.write, tr.write(test.user, "f", 0, []byte("x")).Status == nfs3.OK, "%+v", test)
		access := tr.Access(test.user, nfs3.AccessArgs{File: tr.handle("f"), Access: 0x3f}).Access
		assert.Equal(t, test.access, access, "%+v", test)
	}
}

func TestOnlyOwnersAndRootChangeAttributes(t *testing.T) {
	then := nfs3.SetTime{How: nfs3.SetToClientTime, Time: nfs3.Time{Sec: 5}}
	now := nfs3.SetTime{How: nfs3.SetToServerTime}
	for _, test := range []struct {
		user memfs.User
		attr nfs3.SetAttr
		want nfs3.Status
	}{
		{bob, mode(0o777), nfs3.ErrPerm},
		{alice, nfs3.SetAttr{SetUID: true, UID: 2}, nfs3.ErrPerm},
		{alice, nfs3.SetAttr{SetGID: true, GID: 20, SetMode: true}, nfs3.ErrPerm},
		{alice, nfs3.SetAttr{SetUID: true, UID: 1, SetGID: true, GID: 10, Mtime: then}, nfs3.OK},
		{root, nfs3.SetAttr{SetUID: true, UID: 2}, nfs3.OK},
		{bob, nfs3.SetAttr{Mtime: then}, nfs3.ErrPerm},
		{bob, nfs3.SetAttr{Mtime: now, SetSize: true}, nfs3.OK},
		{carol, nfs3.SetAttr{Atime: now}, nfs3.ErrAcces},
		{carol, nfs3.SetAttr{SetSize: true}, nfs3.ErrAcces},
	} {
		tr := newTree(t, "f")
		tr.ok(tr.set(alice, "f", mode(0o664)))
		before := tr.attr("f")
		assert.Equal(t, test.want, tr.set(test.user, "f", test.attr), "%+v", test)
		assert.Equal(t, test.want != nfs3.OK, before == tr.attr("f"), "%+v", test)
	}
}

func TestADirectoryGuardsItsNames(t *testing.T) {
	tr := newTree(t, "d/", "d/f")
	assert.Equal(t, nfs3.ErrAcces, tr.create(bob, "d/g").Status)
	assert.Equal(t, nfs3.ErrAcces, tr.Remove(bob, tr.at("d/f")).Status)
	assert.Equal(t, nfs3.ErrAcces, tr.rename(bob, "d/f", "f"))

	tr.ok(tr.set(alice, "d", mode(0o704)))
	assert.Equal(t, nfs3.ErrAcces, tr.Lookup(carol, tr.at("d/f")).Status)
	assert.Equal(t, nfs3.ErrAcces, tr.Readdir(bob, tr.handle("d"), 0, nil).Status)
	tr.ok(tr.Readdir(carol, tr.handle("d"), 0, func(e nfs3.EntryPlus) bool {
		return assert.True(t, e.File.IsZero(), "a listing must not stand in for LOOKUP")
	}).Status)

	tr.ok(tr.set(alice, "d", mode(0o1777)))
	tr.ok(tr.create(bob, "d/g").Status)
	assert.Equal(t, nfs3.ErrPerm, tr.Remove(carol, tr.at("d/g")).Status)
	assert.Equal(t, nfs3.ErrPerm, tr.rename(bob, "d/g", "d/f"))
	tr.ok(tr.Remove(alice, tr.at("d/g")).Status)
}

func TestSetIDBitsAreInheritedAndDropped(t *testing.T) {
	tr := newTree(t, "d/", "f")
	tr.ok(tr.set(alice, "d", mode(0o2777)))
	made := tr.Mkdir(carol, nfs3.MkdirArgs{Where: tr.at("d/sub"), Attr: mode(0o700)}).Attr
	assert.Equal(t, [3]uint32{3, 10, 0o2700}, [3]uint32{made.UID, made.GID, made.Mode})

	tr.ok(tr.set(alice, "f", mode(0o6777)))
	assert.EqualValues(t, 0o777, tr.write(bob, "f", 0, []byte("x")).Wcc.After.Mode)
}
