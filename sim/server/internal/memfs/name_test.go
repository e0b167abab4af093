package memfs_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
)

func TestRenameFollowsPOSIX(t *testing.T) {
	for _, test := range []struct {
		from, to string
		want     nfs3.Status
	}{
		{"f", "new", nfs3.OK}, {"f", "full/f", nfs3.OK}, {"f", "f", nfs3.OK}, {"full", "empty", nfs3.OK},
		{"none", "new", nfs3.ErrNoEnt}, {"f", "empty", nfs3.ErrIsDir}, {"empty", "f", nfs3.ErrNotDir},
		{"empty", "full", nfs3.ErrNotEmpty}, {"full/sub", "full", nfs3.ErrNotEmpty}, {"f", "f/x", nfs3.ErrNotDir},
		{"full", "full/x", nfs3.ErrInval}, {"full", "full/sub/x", nfs3.ErrInval},
		{"full/.", "x", nfs3.ErrInval}, {"empty", "full/..", nfs3.ErrInval},
		{"f", strings.Repeat("n", 256), nfs3.ErrNameTooLong},
	} {
		tr := newTree(t, "f", "empty/", "full/", "full/f", "full/sub/")
		moved := tr.Lookup(root, tr.at(test.from)).File
		require.Equal(t, test.want, tr.rename(alice, test.from, test.to), "%+v", test)
		if test.want == nfs3.OK {
			assert.Equal(t, moved, tr.handle(test.to))
			assert.Equal(t, test.from == test.to, tr.Lookup(root, tr.at(test.from)).Status == nfs3.OK)
		}
	}
}

func TestMovingADirectoryMovesItsLinks(t *testing.T) {
	tr := newTree(t, "a/", "a/d/", "b/", "b/d/")
	replaced := tr.handle("b/d")
	r := tr.Rename(alice, nfs3.RenameArgs{From: tr.at("a/d"), To: tr.at("b/d")})
	assert.Equal(t, [3]uint32{2, 3, 2}, [3]uint32{r.FromWcc.After.Nlink, r.ToWcc.After.Nlink, tr.attr("b/d").Nlink})
	assert.NotEqual(t, r.ToWcc.Before.Mtime, r.ToWcc.After.Mtime)
	assert.Equal(t, tr.handle("b"), tr.handle("b/d/.."))
	assert.Equal(t, nfs3.ErrStale, tr.Getattr(replaced).Status)
	for _, dir := range []string{"b/d", "b", "a"} {
		tr.ok(tr.Rmdir(alice, tr.at(dir)).Status)
	}
	assert.Equal(t, newTree(t).free(), tr.free())
}

func TestAHandleGoesStaleWithItsLastName(t *testing.T) {
	tr := newTree(t, "f")
	file := tr.handle("f")
	assert.EqualValues(t, 2, tr.Link(alice, nfs3.LinkArgs{File: file, Link: tr.at("g")}).Attr.Nlink)
	tr.ok(tr.rename(alice, "f", "g")) // Two names of one file both stay.
	tr.ok(tr.Remove(alice, tr.at("f")).Status)
	assert.EqualValues(t, 1, tr.Getattr(file).Attr.Nlink)
	tr.ok(tr.Remove(alice, tr.at("g")).Status)
	tr.ok(tr.create(alice, "f").Status)
	assert.Equal(t, nfs3.ErrStale, tr.Getattr(file).Status)
	assert.Equal(t, nfs3.ErrStale, tr.Link(alice, nfs3.LinkArgs{File: file, Link: tr.at("h")}).Status)
	assert.Equal(t, nfs3.ErrStale, tr.Getattr(newTree(t).Root()).Status)
	assert.Equal(t, nfs3.ErrBadHandle, tr.Getattr(nfs3.Handle{}).Status)
}

func TestImpossibleChangesAreRefused(t *testing.T) {
	tr := newTree(t, "f", "d/", "d/f")
	symlink := func(target string) nfs3.Status {
		return tr.Symlink(alice, nfs3.SymlinkArgs{Where: tr.at("l")}, []byte(target)).Status
	}
	mknod := func(kind nfs3.FileType) nfs3.Status {
		return tr.Mknod(alice, nfs3.MknodArgs{Where: tr.at("n"), Type: kind}).Status
	}
	readlink, _ := tr.Readlink(tr.handle("f"))
	for name, test := range map[string][2]nfs3.Status{
		"remove a directory": {nfs3.ErrIsDir, tr.Remove(alice, tr.at("d")).Status},
		"remove nothing":     {nfs3.ErrNoEnt, tr.Remove(alice, tr.at("x")).Status},
		"rmdir a file":       {nfs3.ErrNotDir, tr.Rmdir(alice, tr.at("f")).Status},
		"rmdir a full one":   {nfs3.ErrNotEmpty, tr.Rmdir(alice, tr.at("d")).Status},
		"rmdir dot":          {nfs3.ErrInval, tr.Rmdir(alice, tr.at("d/.")).Status},
		"mkdir dot dot":      {nfs3.ErrExist, tr.Mkdir(alice, nfs3.MkdirArgs{Where: tr.at("..")}).Status},
		"empty name":         {nfs3.ErrAcces, tr.create(alice, "").Status},
		"slash in a name":    {nfs3.ErrAcces, tr.Lookup(alice, nfs3.DirOp{Dir: tr.Root(), Name: "d/f"}).Status},
		"link a directory":   {nfs3.ErrIsDir, tr.Link(alice, nfs3.LinkArgs{File: tr.handle("d"), Link: tr.at("x")}).Status},
		"link over a name":   {nfs3.ErrExist, tr.Link(alice, nfs3.LinkArgs{File: tr.handle("f"), Link: tr.at("d")}).Status},
		"empty target":       {nfs3.ErrInval, symlink("")},
		"long target":        {nfs3.ErrNameTooLong, symlink(strings.Repeat("x", 4097))},
		"readlink a file":    {nfs3.ErrInval, readlink.Status},
		"mknod a file":       {nfs3.ErrBadType, mknod(nfs3.TypeReg)},
		"mknod a device":     {nfs3.ErrPerm, mknod(nfs3.TypeChr)},
		"write a directory":  {nfs3.ErrIsDir, tr.write(alice, "d", 0, nil).Status},
		"stale guard":        {nfs3.ErrNotSync, tr.Setattr(alice, nfs3.SetattrArgs{File: tr.handle("f"), Guard: true}).Status},
	} {
		assert.Equal(t, test[0], test[1], name)
	}
}

func TestCreateModesDifferOnAnExistingFile(t *testing.T) {
	tr := newTree(t)
	args := nfs3.CreateArgs{Where: tr.at("f"), Mode: nfs3.Exclusive, Verifier: 7}
	file := tr.Create(alice, args).File
	tr.Crash()
	assert.Equal(t, file, tr.Create(alice, args).File, "the same verifier")
	args.Verifier++
	assert.Equal(t, nfs3.ErrExist, tr.Create(alice, args).Status)
	assert.Equal(t, nfs3.ErrExist, tr.create(alice, "f").Status)

	tr.ok(tr.set(alice, "f", nfs3.SetAttr{SetMode: true, Mode: 0o640, SetSize: true, Size: 9}))
	args.Mode, args.Attr = nfs3.Unchecked, mode(0o777)
	assert.EqualValues(t, 9, tr.Create(alice, args).Attr.Size)
	args.Attr.SetSize = true
	assert.Equal(t, nfs3.ErrAcces, tr.Create(bob, args).Status)
	r := tr.Create(alice, args)
	assert.Equal(t, [2]uint64{0, 0o640}, [2]uint64{r.Attr.Size, uint64(r.Attr.Mode)})
}

func TestCookiesSurviveChangesToAHugeDirectory(t *testing.T) {
	const files = 200_000
	tr := tree{memfs.New(1 << 30).NewNode(1), t}
	at := func(i int) nfs3.DirOp { return nfs3.DirOp{Dir: tr.Root(), Name: strconv.Itoa(i)} }
	for i := range files {
		tr.Create(alice, nfs3.CreateArgs{Where: at(i)})
	}
	// Each page resumes from the cookie of an entry that is gone, and so is the entry that followed it.
	const afterDots = 2
	for next, cookie := 0, uint64(afterDots); next < files; next += 10 {
		var page []nfs3.Entry
		tr.Readdir(alice, tr.Root(), cookie, func(e nfs3.EntryPlus) bool {
			page = append(page, e.Entry)
			return len(page) < 9
		})
		require.Equal(t, [2]string{at(next).Name, at(next + 8).Name}, [2]string{page[0].Name, page[8].Name})
		cookie = page[8].Cookie
		tr.Remove(alice, at(next+8))
		tr.ok(tr.Remove(alice, at(next+9)).Status)
	}
}
