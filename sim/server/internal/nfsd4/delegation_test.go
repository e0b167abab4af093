package nfsd4

import (
	"context"
	"fmt"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/rpcmsg"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
)

// noAnswer is a status that stands for none.
const noAnswer = ^nfs4.OK

// A conn is a connection that notes callbacks, and answers them with its statuses and then with success.
type conn struct {
	done chan struct{}

	mu       sync.Mutex
	statuses []nfs4.Status
	calls    []string
}

func newConn() *conn { return &conn{done: make(chan struct{})} }

func (c *conn) Done() <-chan struct{} { return c.done }

func (c *conn) Callback(ctx context.Context, call []byte) ([]byte, error) {
	_, args, _ := rpcmsg.ParseCall(call)
	d := xdr.NewDecoder(args)
	var sequence nfs4.CallbackSequenceArgs
	new(nfs4.CallbackArgs).Code(&nfs4.Coder{In: &d})
	d.Uint32()
	sequence.Code(&nfs4.Coder{In: &d})
	op, status := d.Uint32(), nfs4.OK
	c.mu.Lock()
	c.calls = append(c.calls, fmt.Sprint(sequence.Sequence, " ", callbackNames[nfs4.CallbackOp(op)]))
	if len(c.statuses) > 0 {
		status, c.statuses = c.statuses[0], c.statuses[1:]
	}
	c.mu.Unlock()
	if status == noAnswer {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-c.done:
			return nil, net.ErrClosed
		}
	}
	out := nfs4.Coder{Out: xdr.AppendWords(nil, 0, rpcmsg.Reply, 0, 0, 0, 0, uint32(status), 0, 2, uint32(nfs4.CallbackSequence), 0)}
	(&nfs4.CallbackSequenceRes{Session: sequence.Session, Sequence: sequence.Sequence}).Code(&out)
	return xdr.AppendWords(out.Out, op, uint32(status)), nil
}

// heard returns the callbacks since it was last called, each with its sequence number.
func (c *conn) heard() (calls []string) {
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	calls, c.calls = c.calls, nil
	return calls
}

func (p *peer) bind(direction nfs4.Direction) op {
	return op{nfs4.OpBindConn, &nfs4.BindConn{Session: p.last.Session, Direction: direction}, new(nfs4.BindConn)}
}

func (p *peer) bound() *peer {
	p.expectRaw(nfs4.OK, p.bind(nfs4.ForeOrBoth))
	return p
}

func delegReturn(id nfs4.Stateid) op { return op{number: nfs4.OpDelegReturn, args: &id} }

// offered opens and closes "f", and returns its PUTFH and the result of the OPEN.
func (p *peer) offered(access nfs4.Share) (op, nfs4.OpenRes) {
	p.Helper()
	var r nfs4.OpenRes
	var h nfs4.Handle
	p.must(p.putExport(), create("f", access, &r), op{number: nfs4.OpGetFH, result: &h}, closeOp(nfs4.CurrentStateid))
	return op{number: nfs4.OpPutFH, args: &h}, r
}

func (p *peer) expectOffer(want nfs4.DelegationType, access nfs4.Share) {
	p.Helper()
	_, r := p.offered(access)
	require.Equal(p, want, r.Delegation)
}

// withDelegation runs test with a client that holds a delegation of "f", and another client.
func withDelegation(t *testing.T, test func(t *testing.T, holder, other *peer, file op, id nfs4.Stateid)) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer()
		holder := newPeer(t, s, "holder").bound()
		file, r := holder.offered(nfs4.ShareRead)
		require.Equal(t, nfs4.DelegateRead, r.Delegation)
		test(t, holder, newPeer(t, s, "other"), file, r.DelegationStateid)
	})
}

func TestDelegationIsGivenAsByLinux(t *testing.T) {
	s := newServer()
	a, b := newPeer(t, s, "a"), newPeer(t, s, "b")
	a.expectOffer(nfs4.DelegateNone, nfs4.ShareRead)
	require.EqualValues(t, nfs4.CallbackPathDown, a.flags)
	a.expectRaw(nfs4.ErrInval, a.bind(nfs4.Back))
	a.expectRaw(nfs4.ErrInval, a.bind(nfs4.BackOrBoth))
	a.expect(nfs4.ErrNotOnlyOp, a.bind(nfs4.ForeOrBoth))
	a.bound().expectOffer(nfs4.DelegateNoneExt, nfs4.ShareRead|nfs4.WantNoDelegation)
	require.Zero(t, a.flags)
	a.expectOffer(nfs4.DelegateNone, shareBoth)
	file, writing := b.open("f", nfs4.ShareWrite)
	a.expectOffer(nfs4.DelegateNone, nfs4.ShareRead)
	b.must(file, closeOp(writing))
	a.expectOffer(nfs4.DelegateRead, nfs4.ShareRead)
	a.expectOffer(nfs4.DelegateNone, nfs4.ShareRead)
	b.bound().expectOffer(nfs4.DelegateRead, nfs4.ShareRead)

	newPeer(t, newServer(func(c *Config) { c.NoDelegations = true }), "a").bound().expectOffer(nfs4.DelegateNone, nfs4.ShareRead)
}

func TestCreateSessionBindsABackchannel(t *testing.T) {
	p := newPeer(t, newServer(), "a")
	var r nfs4.CreateSessionRes
	create := createSession(p.id, 2, &r)
	args, _ := create.args.(*nfs4.CreateSessionArgs)
	args.Flags, args.Back = nfs4.SessionBackchannel|1, nfs4.Channel{MaxRequest: 512, MaxResponse: 512, MaxOps: 2, Slots: 1}
	p.expectRaw(nfs4.ErrTooSmall, create)
	args.Back.MaxRequest = 1024
	p.expectRaw(nfs4.OK, create)
	require.EqualValues(t, nfs4.SessionBackchannel, r.Flags)
	p.expectOffer(nfs4.DelegateRead, nfs4.ShareRead)
}

func TestOnlyAnotherClientsChangeRecalls(t *testing.T) {
	mode := nfs4.Attrs{Mask: nfs4.BitmapOf(nfs4.AttrMode), Mode: 0o600}
	rename := func(from, to nfs4.Name) op {
		return op{nfs4.OpRename, &nfs4.RenameArgs{From: from, To: to}, new(nfs4.RenameRes)}
	}
	for name, change := range map[string]func(root, file op) []op{
		"open":   func(_, file op) []op { return []op{file, claim(nfs4.ClaimFH)} },
		"create": func(root, _ op) []op { return []op{root, create("f", nfs4.ShareWrite, new(nfs4.OpenRes))} },
		"write":  func(_, file op) []op { return []op{file, write(nfs4.Stateid{}, 0, []byte("x"))} },
		"setattr": func(_, file op) []op {
			return []op{file, {nfs4.OpSetattr, &nfs4.SetattrArgs{Attrs: mode}, new(nfs4.Bitmap)}}
		},
		"allocate": func(_, file op) []op { return []op{file, {number: nfs4.OpAllocate, args: &nfs4.RangeArgs{Length: 1}}} },
		"setxattr": func(_, file op) []op {
			return []op{file, {nfs4.OpSetXattr, &nfs4.SetXattrArgs{Name: "a"}, new(nfs4.ChangeInfo)}}
		},
		"link": func(root, file op) []op {
			return []op{file, saveFH, root, {nfs4.OpLink, new(nfs4.Name("h")), new(nfs4.ChangeInfo)}}
		},
		"remove":  func(root, _ op) []op { return []op{root, remove("f")} },
		"rename":  func(root, _ op) []op { return []op{root, saveFH, rename("f", "h")} },
		"replace": func(root, _ op) []op { return []op{root, saveFH, rename("g", "f")} },
	} {
		t.Run(name, func(t *testing.T) {
			withDelegation(t, func(t *testing.T, holder, other *peer, file op, id nfs4.Stateid) {
				other.open("g", shareBoth)
				other.expect(nfs4.ErrDelay, change(other.putExport(), file)...)
				other.expect(nfs4.ErrDelay, change(other.putExport(), file)...)
				require.Equal(t, []string{"1 CB_RECALL"}, holder.conn.heard())
				holder.must(file, delegReturn(id))
				other.must(change(other.putExport(), file)...)
			})
			withDelegation(t, func(t *testing.T, holder, other *peer, file op, id nfs4.Stateid) {
				other.open("g", shareBoth)
				holder.must(change(holder.putExport(), file)...)
				require.Empty(t, holder.conn.heard())
				holder.must(file, delegReturn(id))
			})
		})
	}
}

func TestVersion3Recalls(t *testing.T) {
	withDelegation(t, func(t *testing.T, holder, _ *peer, file op, id nfs4.Stateid) {
		fs := holder.server.fs
		args := nfs3.WriteArgs{File: fs.Lookup(memfs.User{}, nfs3.DirOp{Dir: fs.Root(), Name: "f"}).File}
		require.Equal(t, nfs3.ErrJukebox, fs.Write(memfs.User{}, args, block.Span{Data: []byte("x")}).Status)
		require.Equal(t, []string{"1 CB_RECALL"}, holder.conn.heard())

		convert := op{nfs4.OpOpen, &nfs4.OpenArgs{Access: nfs4.ShareRead, Claim: nfs4.ClaimDelegation, Delegation: id}, new(nfs4.OpenRes)}
		holder.expect(nfs4.ErrOpenMode, file, read(id, 1, new([]byte)), write(id, 0, nil))
		holder.must(file, convert, delegReturn(id))
		holder.expect(nfs4.ErrBadStateid, file, convert)
		require.Equal(t, nfs3.OK, fs.Write(memfs.User{}, args, block.Span{Data: []byte("x")}).Status)

		holder.expectOffer(nfs4.DelegateNone, nfs4.ShareRead)
		time.Sleep(30 * time.Second)
		holder.expectOffer(nfs4.DelegateRead, nfs4.ShareRead)
	})
}

// renewFor keeps the leases of peers for d.
func renewFor(d time.Duration, peers ...*peer) {
	for range d / time.Second {
		time.Sleep(time.Second)
		synctest.Wait()
		for _, p := range peers {
			p.must()
		}
	}
}

func TestDelegationIsRevokedALeaseAfterItsRecall(t *testing.T) {
	withDelegation(t, func(t *testing.T, holder, other *peer, file op, id nfs4.Stateid) {
		other.expect(nfs4.ErrDelay, file, claim(nfs4.ClaimFH))
		renewFor(testLease-time.Second, holder, other)
		other.expect(nfs4.ErrDelay, file, claim(nfs4.ClaimFH))
		holder.expect(nfs4.ErrLocksHeld, free(id))
		renewFor(time.Second)
		other.must(file, claim(nfs4.ClaimFH))
		holder.expect(nfs4.ErrDelegRevoked, file, delegReturn(id))
		require.Equal(t, nfs4.ErrDelegRevoked, holder.test(id))
		require.EqualValues(t, nfs4.RecallableStateRevoked, holder.flags)
		holder.must(free(id))
		holder.must()
		require.Zero(t, holder.flags)
		require.EqualValues(t, 1, holder.server.Stats().Overdue)
	})
}

func TestRecallWithoutABackchannelIsLost(t *testing.T) {
	withDelegation(t, func(t *testing.T, holder, other *peer, file op, _ nfs4.Stateid) {
		close(holder.conn.done)
		other.expect(nfs4.ErrDelay, file, claim(nfs4.ClaimFH))
		holder.conn = newConn()
		renewFor(3*testLease, holder.bound(), other)
		other.expect(nfs4.ErrDelay, file, claim(nfs4.ClaimFH))
		require.Empty(t, holder.conn.heard())
		require.Zero(t, holder.flags)

		renewFor(testLease+time.Second, other)
		other.expect(nfs4.ErrDelay, file, claim(nfs4.ClaimFH))
		other.must(file, claim(nfs4.ClaimFH))
		holder.expect(nfs4.ErrBadSession)
	})
}

func TestRecallIsRepeatedAsByLinux(t *testing.T) {
	withDelegation(t, func(t *testing.T, holder, _ *peer, _ op, _ nfs4.Stateid) {
		holder.conn.statuses = []nfs4.Status{noAnswer, nfs4.ErrDelay, nfs4.ErrBadStateid, nfs4.ErrBadStateid}
		require.Equal(t, 1, holder.server.RecallDelegations())
		renewFor(8*time.Second, holder)
		require.Equal(t, []string{"1 CB_RECALL", "1 CB_RECALL", "2 CB_RECALL", "3 CB_RECALL"}, holder.conn.heard())
		require.EqualValues(t, nfs4.BackchannelFault, holder.flags)
		holder.bound().must()
		require.Zero(t, holder.flags)
	})
}

func TestFlawedCallbacksAreCountedIfAccepted(t *testing.T) {
	withDelegation(t, func(t *testing.T, holder, _ *peer, _ op, _ nfs4.Stateid) {
		s := holder.server
		holder.conn.statuses = []nfs4.Status{nfs4.OK, nfs4.OK, nfs4.ErrBadXDR}
		for _, flaw := range []Flaw{Repeated, Truncated, Misordered, UnknownSlot} {
			require.Equal(t, 1, s.SendFlawedCallback(flaw))
		}
		want := []string{"1 CB_RECALL_ANY", "1 CB_RECALL_ANY", "2 CB_RECALL_ANY", "65539 CB_RECALL_ANY", "3 CB_RECALL_ANY"}
		require.Equal(t, want, holder.conn.heard())
		require.EqualValues(t, 1, s.Stats().AcceptedFlaws)
	})
}
