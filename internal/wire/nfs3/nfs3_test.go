package nfs3

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	ct "github.com/nfsrdma/nfsrdma/internal/testkit/codectest"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

var (
	short, _ = NewHandle([]byte{0xaa, 0xbb, 0xcc})
	long, _  = NewHandle(bytes.Repeat([]byte{7}, MaxHandle))

	attr = Attr{TypeChr, 0o644, 3, 4, 5, 6, 7, Device{8, 9}, 10, 11, Time{12, 13}, Time{14, 15}, Time{16, 17}}
	post = PostOpAttr{true, attr}
	wcc  = Wcc{PreOpAttr{true, 1, Time{2, 3}, Time{4, 5}}, post}
	set  = SetAttr{true, true, true, true, 1, 2, 3, 4, SetTime{How: SetToServerTime}, SetTime{SetToClientTime, Time{5, 6}}}
	name = DirOp{short, "hello"}
	acls = ACLs{ACLAccess | ACLDefault, []ACLEntry{{1, 2, 3}, {4, 5, 6}}, []ACLEntry{{8, 9, 7}}}
)

// largest holds the largest result of each procedure but NULL.
var largest = map[Proc]ct.Sample{
	ProcGetattr:     ct.Of(GetattrRes{OK, attr}),
	ProcSetattr:     ct.Of(WccRes{OK, wcc}),
	ProcLookup:      ct.Of(LookupRes{OK, long, post, post}),
	ProcAccess:      ct.Of(AccessRes{OK, post, AccessRead}),
	ProcReadlink:    ct.Of(ReadlinkRes{OK, post, 9}),
	ProcRead:        ct.Of(ReadRes{OK, post, 5, true}),
	ProcWrite:       ct.Of(WriteRes{OK, wcc, 5, DataSync, 1 << 63}),
	ProcCreate:      ct.Of(CreateRes{OK, long, post, wcc}),
	ProcMkdir:       ct.Of(CreateRes{OK, long, post, wcc}),
	ProcSymlink:     ct.Of(CreateRes{OK, long, post, wcc}),
	ProcMknod:       ct.Of(CreateRes{OK, long, post, wcc}),
	ProcRemove:      ct.Of(WccRes{OK, wcc}),
	ProcRmdir:       ct.Of(WccRes{ErrNotEmpty, wcc}),
	ProcRename:      ct.Of(RenameRes{OK, wcc, wcc}),
	ProcLink:        ct.Of(LinkRes{OK, post, wcc}),
	ProcReaddir:     ct.Of(ReaddirRes{OK, post, 1}),
	ProcReaddirplus: ct.Of(ReaddirRes{OK, post, 2}),
	ProcFsstat:      ct.Of(FsstatRes{OK, post, 1, 2, 3, 4, 5, 6, 7}),
	ProcFsinfo:      ct.Of(FsinfoRes{OK, post, 1, 2, 3, 4, 5, 6, 7, 8, Time{9, 10}, FSFLink}),
	ProcPathconf:    ct.Of(PathconfRes{OK, post, 1, 2, true, false, false, true}),
	ProcCommit:      ct.Of(CommitRes{OK, wcc, 3}),
}

// page is what follows a ReaddirRes in the result of READDIRPLUS.
type page struct {
	entries []EntryPlus
	eof     bool
}

func (p page) Append(b []byte) []byte {
	for _, e := range p.entries {
		b = e.Append(b)
	}
	return AppendDirEnd(b, p.eof)
}

func (p *page) Parse(d *xdr.Decoder) {
	for e := (EntryPlus{}); e.Next(d); {
		p.entries = append(p.entries, e)
	}
	p.eof = d.Bool()
}

func samples() []ct.Sample {
	all := []ct.Sample{
		ct.Of(short), ct.Of(long), ct.Of(name),
		ct.Of(SetattrArgs{short, set, true, Time{1, 2}}), ct.Of(SetattrArgs{File: short}),
		ct.Of(AccessArgs{short, AccessDelete}), ct.Of(RangeArgs{short, 1 << 40, 7}),
		ct.Of(WriteArgs{short, 1 << 40, 7, FileSync}),
		ct.Of(CreateArgs{name, Guarded, set, 0}), ct.Of(CreateArgs{name, Exclusive, SetAttr{}, 9}),
		ct.Of(MkdirArgs{name, set}), ct.Of(SymlinkArgs{name, set, 3}),
		ct.Of(MknodArgs{name, TypeBlk, set, Device{1, 2}}), ct.Of(MknodArgs{name, TypeFIFO, set, Device{}}),
		ct.Of(MknodArgs{Where: name, Type: TypeReg}),
		ct.Of(RenameArgs{name, DirOp{long, "x"}}), ct.Of(LinkArgs{long, name}),
		ct.Of(ReaddirArgs{short, 1 << 63, 2, 3}), ct.Of(ReaddirplusArgs{short, 1, 2, 3, 4}),
		ct.Of(page{[]EntryPlus{{Entry{1, "a", 1 << 63}, post, long}, {Entry: Entry{2, "bare", 3}}}, true}), ct.Of(page{}),

		ct.Of(GetACLArgs{short, ACLAccess}), ct.Of(SetACLArgs{short, acls}), ct.Of(GetACLRes{OK, post, acls}),
		ct.Of(GetACLRes{Status: ErrNotSupp}), ct.Of(SetACLRes{OK, post}),

		ct.Of(GetattrRes{Status: ErrStale}), ct.Of(LookupRes{Status: ErrNoEnt, DirAttr: post}),
		ct.Of(AccessRes{Status: ErrIO}), ct.Of(ReadlinkRes{Status: ErrInval, Attr: post}),
		ct.Of(ReadRes{Status: ErrIsDir}), ct.Of(WriteRes{Status: ErrNoSpc, Wcc: wcc}),
		ct.Of(CreateRes{Status: ErrExist, DirWcc: wcc}), ct.Of(CreateRes{}), ct.Of(RenameRes{Status: ErrXDev}),
		ct.Of(LinkRes{Status: ErrMLink}), ct.Of(ReaddirRes{Status: ErrBadCookie}), ct.Of(FsstatRes{Status: ErrIO}),
		ct.Of(FsinfoRes{Status: ErrIO}), ct.Of(PathconfRes{Status: ErrIO}), ct.Of(CommitRes{Status: ErrIO}),
	}
	for p := ProcGetattr; p < NumProcs; p++ {
		all = append(all, largest[p])
	}
	return all
}

func TestMessagesRoundTripAndRefuseEveryTruncation(t *testing.T) { ct.RoundTrip(t, samples()) }

func FuzzParse(f *testing.F) { ct.Fuzz(f, samples()) }

func TestMessagesHaveTheBytesOfTheRFC(t *testing.T) {
	const fh, hello = "00000003 aabbcc00 ", "00000005 68656c6c 6f000000 "
	for digits, m := range map[string]ct.Message{
		fh + hello: name,
		fh + "00000001 00000002  00000005 00000002 00000005":     WriteArgs{short, 1<<32 + 2, 5, FileSync},
		"00000000 00000000 00000005 00000001 00000005":           ReadRes{Count: 5, EOF: true},
		fh + hello + "00000002 00000000 00000009":                CreateArgs{Where: name, Mode: Exclusive, Verifier: 9},
		"00000001 0000000000000002" + hello + "8000000000000000": Entry{2, "hello", 1 << 63},
		fh + `00000001 00000001  00000001 00000002  00000001 00000003  00000001 0000000000000004
			00000001  00000002 00000005 00000006  00000000`: SetattrArgs{File: short, Attr: set},
		`00000000  00000004 000001a4 00000003 00000004 00000005  0000000000000006 0000000000000007 00000008 00000009
			000000000000000a 000000000000000b  0000000c 0000000d 0000000e 0000000f 00000010 00000011`: GetattrRes{OK, attr},
		`00000000  00000001 0000000000000001 00000002 00000003 00000004 00000005  00000000
			00000007 00000001 0000000000000008`: WriteRes{OK, Wcc{Before: wcc.Before}, 7, DataSync, 8},
	} {
		assert.Equal(t, ct.Hex(t, digits), m.Append(nil), "%T", m)
	}
}

func TestImpossibleValuesAreRefused(t *testing.T) {
	ct.Refuses(t, ct.Of(short), "00000041", xdr.ErrTooLong)
	ct.Refuses(t, ct.Of(name), "00000000 7ffffff0", xdr.ErrTruncated)
	ct.Refuses(t, ct.Of(ReadRes{}), "00000000 00000000 00000005 00000000 00000008", xdr.ErrBadValue)
	ct.Refuses(t, ct.Of(WriteArgs{}), "00000000 0000000000000000 00000005 00000000 00000004", xdr.ErrBadValue)
	ct.Refuses(t, ct.Of(WriteArgs{}), "00000000 0000000000000000 00000005 00000003 00000005", xdr.ErrBadValue)
	_, ok := NewHandle(make([]byte, MaxHandle+1))
	assert.False(t, ok)
}

func TestMaxResultIsTheSizeOfTheLargestResult(t *testing.T) {
	require.Len(t, largest, NumProcs-1)
	for p, result := range largest {
		assert.Len(t, result.Append(nil), p.MaxResult(), "%v", p)
	}
}

func TestReadDataIsLocatedOnlyOnceItsLengthWordIsThere(t *testing.T) {
	for _, res := range []ReadRes{{Count: 5}, {Count: 5, Attr: post}} {
		wire := res.Append(nil)
		for n := range wire {
			_, ok := LocateReadData(wire[:n])
			require.False(t, ok, "first %d bytes", n)
		}
		offset, ok := LocateReadData(append(wire, "data"...))
		assert.True(t, ok)
		assert.Equal(t, len(wire)-4, offset)
	}
	_, ok := LocateReadData(ReadRes{Status: ErrIO, Attr: post}.Append(nil))
	assert.False(t, ok)
}

func TestUnknownNumbersStillHaveNames(t *testing.T) {
	assert.Equal(t, "COMMIT", Proc(21).String())
	assert.Equal(t, "procedure 22", Proc(22).String())
	assert.Equal(t, "NFS status 3", Status(3).String())
}
