package nfsd4

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

func TestStateidsAreChecked(t *testing.T) {
	s := newServer()
	p := newPeer(t, s, "a")
	file, first := p.open("f", nfs4.ShareRead)
	other, _ := p.open("g", shareBoth)
	p.expect(nfs4.ErrOpenMode, file, write(first, 0, nil))
	_, second := p.open("f", nfs4.ShareWrite)
	require.Equal(t, nfs4.Stateid{Seq: 2, Other: first.Other}, second)
	p.expect(nfs4.ErrOldStateid, file, write(first, 0, nil))
	p.must(file, write(nfs4.Stateid{Other: first.Other}, 0, nil), write(nfs4.Stateid{}, 0, nil))
	p.expect(nfs4.ErrBadStateid, file, write(nfs4.Stateid{Seq: 3, Other: first.Other}, 0, nil))
	p.expect(nfs4.ErrBadStateid, other, write(second, 0, nil))
	newPeer(t, s, "b").expect(nfs4.ErrBadStateid, file, write(second, 0, nil))
	p.expect(nfs4.ErrLocksHeld, op{number: nfs4.OpFreeStateid, args: &second})

	p.expect(nfs4.ErrBadStateid, file, claim(nfs4.ClaimFH), file, closeOp(nfs4.CurrentStateid))
	p.must(file, claim(nfs4.ClaimFH), saveFH, putRoot, op{number: nfs4.OpRestoreFH}, closeOp(nfs4.CurrentStateid))
	p.expect(nfs4.ErrBadStateid, file, closeOp(second))
}

func TestRemovedFileLivesUntilItIsClosed(t *testing.T) {
	s := newServer()
	p := newPeer(t, s, "a")
	free := s.fs.Fsstat(s.fs.Root()).FreeBytes
	file, id := p.open("f", shareBoth)
	var data []byte
	p.must(p.putExport(), remove("f"), file, write(id, 0, []byte("kept")), read(id, 9, &data))
	require.Equal(t, "kept", string(data))
	p.expect(nfs4.ErrNoEnt, file, saveFH, p.putExport(), op{number: nfs4.OpLink, args: new(nfs4.Name("g"))})
	p.must(file, closeOp(id))
	p.expect(nfs4.ErrStale, file)

	file, _ = p.open("f", shareBoth)
	p.must(p.putExport(), remove("f"))
	s.Reboot()
	newPeer(t, s, "a").expect(nfs4.ErrStale, file)
	require.Equal(t, free, s.fs.Fsstat(s.fs.Root()).FreeBytes)
}

func TestOpenCreatesAsAsked(t *testing.T) {
	p := newPeer(t, newServer(), "a")
	p.uid = 7
	open := func(mode nfs4.CreateMode, verifier uint64, name nfs4.Name) op {
		attrs := nfs4.Attrs{Mask: nfs4.BitmapOf(nfs4.AttrModeUmask), Mode: 0o466, Umask: 0o022}
		args := &nfs4.OpenArgs{Access: shareBoth, Create: true, Mode: mode, Verifier: verifier, Attrs: attrs, Name: name}
		return op{nfs4.OpOpen, args, new(nfs4.OpenRes)}
	}
	var a nfs4.Attrs
	p.must(p.putExport(), open(nfs4.Exclusive, 5, "f"), getattr(&a, nfs4.AttrMode, nfs4.AttrOwner, nfs4.AttrTimeAccess))
	require.Equal(t, []any{uint32(0o444), "7", int64(5)}, []any{a.Mode, string(a.Owner), a.TimeAccess.Sec})
	p.must(p.putExport(), open(nfs4.Exclusive, 5, "f"))
	p.expect(nfs4.ErrExist, p.putExport(), open(nfs4.Exclusive, 6, "f"))
	p.expect(nfs4.ErrExist, p.putExport(), open(nfs4.Guarded, 0, "f"))
	p.expect(nfs4.ErrAccess, p.putExport(), open(nfs4.Unchecked, 0, "f"))
	p.expect(nfs4.ErrIsDir, p.putExport(), mkdir("dir"), p.putExport(), open(nfs4.Unchecked, 0, "dir"))
	symlink := op{nfs4.OpCreate, &nfs4.CreateArgs{Type: nfs4.TypeLnk, Name: "l", Target: "d"}, new(nfs4.CreateRes)}
	p.expect(nfs4.ErrSymlink, p.putExport(), symlink, lookup("x"))
	p.expect(nfs4.ErrSymlink, p.putExport(), open(nfs4.Unchecked, 0, "l"))
	p.expect(nfs4.ErrBadName, p.putExport(), lookup(".."))
}

func TestRootIsAReadOnlyFileSystemOfItsOwn(t *testing.T) {
	p := newPeer(t, newServer(), "a")
	var root, export, parent nfs4.Attrs
	p.must(putRoot, getattr(&root, nfs4.AttrFSID), lookup("export"), getattr(&export, nfs4.AttrFSID),
		op{number: nfs4.OpLookupP}, getattr(&parent, nfs4.AttrFSID))
	require.NotEqual(t, root.FSID, export.FSID)
	require.Equal(t, root.FSID, parent.FSID)
	p.expect(nfs4.ErrROFS, putRoot, remove("export"))

	var entry, end nfs4.Entry
	readdir := func(cookie uint64, size uint32) op {
		return op{nfs4.OpReaddir, &nfs4.ReaddirArgs{Cookie: cookie, MaxCount: size}, codeFunc(func(c *nfs4.Coder) {
			new(nfs4.Verifier).Code(c)
			entry.Code(c)
			end.Code(c)
		})}
	}
	p.must(putRoot, readdir(0, 48))
	require.Equal(t, []any{nfs4.Name("export"), true}, []any{entry.Name, end.EOF})
	p.expect(nfs4.ErrTooSmall, putRoot, readdir(0, 47))
	p.expect(nfs4.ErrBadCookie, putRoot, readdir(1, 48))
}

func TestCopyIsShortAndUnstable(t *testing.T) {
	s := newServer()
	p := newPeer(t, s, "a")
	from, fromID := p.open("from", shareBoth)
	to, toID := p.open("to", shareBoth)
	var r nfs4.CopyRes
	var a nfs4.Attrs
	var data []byte
	p.must(from, write(fromID, 0, []byte("abc")), write(fromID, 5<<20, []byte("z")), saveFH,
		to, op{nfs4.OpCopy, &nfs4.CopyArgs{From: fromID, To: toID}, &r}, read(toID, 4, &data))
	require.Equal(t, nfs4.CopyRes{Count: 4 << 20, Verifier: 1, Consecutive: true, Synchronous: true}, r)
	require.Equal(t, "abc\x00", string(data))
	s.fs.Crash()
	p.must(to, getattr(&a, nfs4.AttrSize))
	require.Zero(t, a.Size)
}

func TestRangesAndHolesMatchAModel(t *testing.T) {
	const page, span = 4096, 3 << 20
	p := newPeer(t, newServer(), "a")
	file, id := p.open("f", shareBoth)
	random := rand.New(rand.NewPCG(1, 2))
	var model []byte
	for range 300 {
		offset, length := random.IntN(span), 1+random.IntN(1<<random.IntN(21))
		args, kind := &nfs4.RangeArgs{Stateid: id, Offset: uint64(offset), Length: uint64(length)}, random.IntN(3)
		if kind > 0 {
			model = append(model, make([]byte, max(offset+length-len(model), 0))...)
		}
		switch kind {
		case 0:
			p.must(file, op{number: nfs4.OpDeallocate, args: args})
			clear(model[min(offset, len(model)):min(offset+length, len(model))])
		case 1:
			p.must(file, op{number: nfs4.OpAllocate, args: args})
		default:
			data := bytes.Repeat([]byte{1}, length)
			p.must(file, write(id, uint64(offset), data))
			copy(model[offset:], data)
		}

		from, hole := random.IntN(span), random.IntN(2) == 0
		want := from
		for want < len(model) && hole == bytes.Contains(model[want&^(page-1):min(want|(page-1)+1, len(model))], []byte{1}) {
			want = min(want|(page-1)+1, len(model))
		}
		var found nfs4.SeekRes
		missing := from >= len(model) || !hole && want == len(model)
		p.expect(refuseIf(missing, nfs4.ErrNXIO), file, op{nfs4.OpSeek, &nfs4.SeekArgs{Offset: uint64(from), Hole: hole}, &found})
		if !missing {
			require.Equal(t, nfs4.SeekRes{EOF: want == len(model), Offset: uint64(want)}, found)
		}
	}
	var data []byte
	var a nfs4.Attrs
	p.must(file, read(id, testPayload, &data))
	require.True(t, bytes.Equal(model[:testPayload], data))
	p.must(file, op{number: nfs4.OpDeallocate, args: &nfs4.RangeArgs{Length: 1 << 40}}, getattr(&a, nfs4.AttrSize, nfs4.AttrSpaceUsed))
	require.Equal(t, []uint64{uint64(len(model)), 0}, []uint64{a.Size, a.SpaceUsed})
	p.expect(nfs4.ErrNoSpc, file, op{number: nfs4.OpAllocate, args: &nfs4.RangeArgs{Length: 1 << 60}})
}

func TestExtendedAttributesChangeTheFile(t *testing.T) {
	p := newPeer(t, newServer(), "a")
	file, _ := p.open("f", shareBoth)
	var changed nfs4.ChangeInfo
	set := func(option nfs4.SetXattrOption, name nfs4.Name) op {
		return op{nfs4.OpSetXattr, &nfs4.SetXattrArgs{Option: option, Name: name, Value: []byte("v")}, &changed}
	}
	var value nfs4.XattrValue
	var list nfs4.ListXattrsRes
	get := op{nfs4.OpGetXattr, new(nfs4.Name("a")), &value}
	p.expect(nfs4.ErrNoXattr, file, set(nfs4.SetXattrReplace, "a"))
	p.must(file, set(nfs4.SetXattrCreate, "a"), set(nfs4.SetXattrEither, "b"), get, op{nfs4.OpListXattrs, &nfs4.ListXattrsArgs{MaxCount: 24}, &list})
	require.Greater(t, changed.After, changed.Before)
	require.Equal(t, "v", string(value))
	require.Equal(t, nfs4.ListXattrsRes{Cookie: 1, Names: []nfs4.Name{"a"}}, list)
	p.expect(nfs4.ErrExist, file, set(nfs4.SetXattrCreate, "a"))
	p.expect(nfs4.ErrNoXattr, file, op{nfs4.OpRemoveXattr, get.args, &changed}, get)
}

// FuzzCompound gives any bytes at all to a COMPOUND that has a session, and an open file as its saved handle.
func FuzzCompound(f *testing.F) {
	for number := range nfs4.NumOps {
		if number.Known() {
			f.Add(true, false, append(encode(op{number: number}), make([]byte, 96)...))
			f.Add(false, true, append(encode(op{number: number, args: new(nfs4.Name("f"))}), make([]byte, 96)...))
		}
	}
	f.Add(true, true, encode(write(nfs4.CurrentStateid, 1, []byte("abc")), read(nfs4.Stateid{}, 9, nil), closeOp(nfs4.CurrentStateid)))
	f.Add(false, true, encode(mkdir("d"), create("g", shareBoth, nil), getattr(nil, nfs4.AttrSupported)))
	f.Fuzz(func(t *testing.T, onFile, cacheThis bool, ops []byte) {
		s := newServer()
		p := newPeer(t, s, "a")
		p.last.Sequence, p.last.CacheThis = p.last.Sequence+1, cacheThis
		start := []op{{number: nfs4.OpSequence, args: &p.last}, p.putExport(), create("f", shareBoth, nil), saveFH}
		if !onFile {
			start = append(start, p.putExport())
		}
		args := append(append(xdr.AppendWords(nil, 0, 2, 12), encode(start...)...), ops...)
		results, err := p.serve(args)
		require.NoError(t, err)
		require.Zero(t, len(results)%4)
		repeated, err := p.serve(args)
		require.NoError(t, err)
		if cacheThis && s.Stats().Replays > 0 {
			require.Equal(t, results, repeated)
		}
		s.ExpireLeases()
		require.Zero(t, held(s))
	})
}
