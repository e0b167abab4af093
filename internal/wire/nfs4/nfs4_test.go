package nfs4

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/testkit/codectest"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

type coded[M any] interface {
	*M
	Code(*Coder)
}

// A message gives a type of this package the methods that package codectest uses.
type message[M any, P coded[M]] struct{ value M }

func (m message[M, P]) Append(b []byte) []byte {
	c := Coder{Out: b}
	P(&m.value).Code(&c)
	return c.Out
}

func (m *message[M, P]) Parse(d *xdr.Decoder) { P(&m.value).Code(&Coder{In: d}) }

func sample[M any, P coded[M]](value M) codectest.Sample { return codectest.Of(message[M, P]{value}) }

var (
	stateid = Stateid{Seq: 2, Other: [12]byte{1, 11: 12}}
	change  = ChangeInfo{Atomic: true, Before: 5, After: 6}
	owner   = LockOwner{7, []byte("owner")}
	channel = Channel{1, 2, 3, 4, 5}
	mode    = Attrs{Mask: BitmapOf(AttrMode), Mode: 0o644}

	everyAttr = Attrs{
		Mask: BitmapOf(0, 1, 3, 4, 5, 6, 8, 10, 11, 15, 16, 17, 18, 19, 20, 21, 22, 23, 26, 27, 28, 29, 30, 31, 33, 34, 35, 36,
			37, 41, 42, 43, 44, 45, 47, 48, 51, 52, 53, 54, 81, 82),
		Type: TypeChr, Change: 1, Size: 2, SpaceUsed: 3, FileID: 4, FSID: [2]uint64{5, 6}, Mode: 7, NumLinks: 8,
		Owner: []byte("9"), OwnerGroup: []byte("a@b"), RawDev: Device{10, 11}, TimeAccess: Time{-12, 13},
		TimeMetadata: Time{14, 15}, TimeModify: Time{16, 17}, TimeAccessSet: SetTime{true, Time{18, 19}}, Umask: 20,
		FileHandle: Handle("21"), RdattrError: ErrMoved, Supported: Bitmap{22}, LeaseTime: 23, MaxLink: 24, MaxName: 25,
		MaxFileSize: 26, MaxRead: 27, MaxWrite: 28, FilesAvail: 29, FilesFree: 30, FilesTotal: 31, SpaceAvail: 32,
		SpaceFree: 33, SpaceTotal: 34, TimeDelta: Time{0, 35}, LinkSupport: true, SymlinkSupport: true, XattrSupport: true,
		CanSetTime: true, CaseInsensitive: true, CasePreserving: true, ChownRestricted: true, Homogeneous: true, NoTrunc: true,
	}
)

var samples = []codectest.Sample{
	sample(CompoundArgs{[]byte("tag"), 2, 3}), sample(CompoundRes{ErrDelay, []byte("t"), 3}),
	sample(everyAttr), sample(Bitmap{0, 0, 1}), sample(Handle("handle")), sample(Name("name")),
	sample(ExchangeIDArgs{1, []byte("owner"), 2}), sample(ExchangeIDRes{1, 2, 3, 4, []byte("major"), []byte("scope")}),
	sample(CreateSessionArgs{1, 2, 3, channel, channel, 4}), sample(CreateSessionRes{SessionID{1}, 2, 3, channel, channel}),
	sample(SequenceArgs{SessionID{1}, 2, 3, 4, true}), sample(SequenceRes{SessionID{1}, 2, 3, 4, 5, 6}),
	sample(ReclaimCompleteArgs{true}),
	sample(OpenArgs{Access: ShareRead, Owner: []byte("o"), Create: true, Mode: Exclusive, Verifier: 9, Attrs: mode, Name: "n"}),
	sample(OpenArgs{Access: ShareWrite, Client: 3, Owner: []byte("o"), Claim: ClaimPrevious}),
	sample(OpenRes{Stateid: stateid, Dir: change, Flags: 4, AttrsSet: Bitmap{0, 2}, Delegation: DelegateNoneExt}),
	sample(OpenRes{Delegation: DelegateWrite, DelegationStateid: stateid}), sample(CloseArgs{stateid}),
	sample(AccessArgs{1}), sample(AccessRes{1, 2}), sample(SetattrArgs{stateid, mode}),
	sample(CreateArgs{Type: TypeLnk, Target: "target", Name: "n", Attrs: mode}),
	sample(CreateArgs{Type: TypeBlk, Device: Device{1, 2}, Name: "n"}), sample(CreateRes{change, Bitmap{1}}),
	sample(RenameArgs{"a", "b"}), sample(RenameRes{change, ChangeInfo{}}), sample(ReaddirArgs{1, 2, 3, 4, Bitmap{5}}),
	sample(Entry{Cookie: 3, Name: "n", Attrs: mode}), sample(Entry{End: true, EOF: true}),
	sample(ReadArgs{stateid, 1, 2}), sample(ReadRes{true, 1}), sample(WriteArgs{stateid, 1, FileSync, 2}),
	sample(WriteRes{1, DataSync, 2}), sample(CommitArgs{1, 2}), sample(RangeArgs{stateid, 1, 2}),
	sample(SeekArgs{stateid, 1, true}), sample(SeekRes{true, 1}),
	sample(CopyArgs{stateid, Stateid{}, 1, 2, 3, true, true}), sample(CopyRes{1, FileSync, 2, true, true}),
	sample(SetXattrArgs{SetXattrReplace, "n", XattrValue("v")}), sample(ListXattrsArgs{1, 2}),
	sample(ListXattrsRes{1, []Name{"a", "bcdef"}, true}),
	sample(OpenArgs{Access: ShareRead, Owner: []byte("o"), Claim: ClaimDelegation, Delegation: stateid}),
	sample(OpenRes{Delegation: DelegateRead, DelegationStateid: stateid, Recalled: true}),
	sample(LockArgs{WriteLock, true, LockRange{1, 2}, true, stateid, owner}), sample(LockArgs{Type: ReadLockWait, Stateid: stateid}),
	sample(LockDenied{LockRange{1, ToEnd}, ReadLock, owner}), sample(LockTestArgs{WriteLock, LockRange{1, 2}, owner}),
	sample(UnlockArgs{WriteLock, stateid, LockRange{1, 2}}), sample(TestStateidArgs{stateid}), sample(TestStateidRes{ErrExpired}),
	sample(BindConn{SessionID{1}, ForeOrBoth}), sample(CallbackArgs{[]byte("t"), 2, 3}),
	sample(CallbackSequenceArgs{SequenceArgs{SessionID{1}, 2, 3, 4, true}}), sample(CallbackSequenceRes{SessionID{1}, 2, 3, 4, 5}),
	sample(RecallArgs{stateid, true, Handle("h")}), sample(RecallAnyArgs{1, Bitmap{1}}), sample(NotifyLockArgs{Handle("h"), owner}),
}

func TestMessagesRoundTrip(t *testing.T) { codectest.RoundTrip(t, samples) }

func FuzzMessages(f *testing.F) { codectest.Fuzz(f, samples) }

func TestAttributesGoInOrderOfTheirNumbers(t *testing.T) {
	attrs := Attrs{Mask: BitmapOf(AttrOwner, AttrSize, AttrMode), Size: 5, Mode: 0o644, Owner: []byte("1000")}
	want := codectest.Hex(t, "00000002 00000010 00000012  00000014  0000000000000005 000001a4 00000004 31303030")
	assert.Equal(t, want, sample(attrs).Append(nil))
}

func TestImpossibleValuesAreRefused(t *testing.T) {
	attrs := sample(Attrs{})
	codectest.Refuses(t, attrs, "00000001 00001000 00000000", xdr.ErrBadValue)                            // An ACL.
	codectest.Refuses(t, attrs, "00000004 00000000 00000000 00000000 00000001 00000000", xdr.ErrBadValue) // Attribute 96.
	codectest.Refuses(t, attrs, "00000001 00000002 00000008 00000001 00000000", xdr.ErrBadValue)          // A wrong length.
	codectest.Refuses(t, attrs, "00000002 00000000 00200000 0000000c 0000000000000000 3b9aca00", xdr.ErrBadValue)
	codectest.Refuses(t, attrs, "ffffffff", xdr.ErrTruncated)
	codectest.Refuses(t, sample(Handle{}), "00000000", xdr.ErrBadValue)
	codectest.Refuses(t, sample(Handle{}), "00000081", xdr.ErrTooLong)
	codectest.Refuses(t, sample(WriteRes{}), "00000001 00000003 0000000000000000", xdr.ErrBadValue)
	codectest.Refuses(t, sample(ListXattrsRes{}), "0000000000000000 7fffffff", xdr.ErrTruncated)
}

func TestWhatTheClientNeverAsksForIsSkipped(t *testing.T) {
	wire := sample(ExchangeIDRes{Client: 7}).Append(nil)
	implementation := "00000001 00000001 64000000 00000001 6e000000 0000000000000001 00000002"
	d := xdr.NewDecoder(slices.Concat(wire[:len(wire)-4], codectest.Hex(t, implementation)))
	var res ExchangeIDRes
	res.Code(&Coder{In: &d})
	require.NoError(t, d.Err())
	assert.Empty(t, d.Rest())
	assert.Equal(t, ClientID(7), res.Client)
}
