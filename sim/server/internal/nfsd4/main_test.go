package nfsd4

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/svc"
)

const (
	testLease, testGrace = 10 * time.Second, 8 * time.Second
	testPayload          = 1 << 20
)

func newServer(edit ...func(*Config)) *Server {
	config := Config{Minor1: true, Minor2: true, MaxPayload: testPayload, Slots: 4, Lease: testLease, Grace: testGrace}
	for _, e := range edit {
		e(&config)
	}
	return New(memfs.New(32<<20).NewNode(1), config)
}

type coded interface{ Code(*nfs4.Coder) }

// An op is an operation, with its arguments and the place for its result. Either may be nil.
type op struct {
	number       nfs4.Op
	args, result coded
}

// codeFunc is a part of a message that the codec has no type for.
type codeFunc func(*nfs4.Coder)

func (f codeFunc) Code(c *nfs4.Coder) { f(c) }

// A peer is a client that sends raw COMPOUNDs.
type peer struct {
	testing.TB
	server     *Server
	owner      string
	uid, minor uint32
	id         nfs4.ClientID
	granted    nfs4.Channel
	conn       *conn
	// last is the SEQUENCE of the last call, and flags those of its result.
	last  nfs4.SequenceArgs
	flags uint32
	// denied is the last lock that was in the way.
	denied nfs4.LockDenied
}

func newPeer(t testing.TB, s *Server, owner string) *peer {
	p := &peer{TB: t, server: s, owner: owner, minor: 2}
	p.connect()
	p.must(reclaimComplete)
	return p
}

// connect gets a client ID and a session.
func (p *peer) connect() {
	var exchanged nfs4.ExchangeIDRes
	p.expectRaw(nfs4.OK, op{nfs4.OpExchangeID, &nfs4.ExchangeIDArgs{Owner: []byte(p.owner)}, &exchanged})
	var created nfs4.CreateSessionRes
	p.expectRaw(nfs4.OK, createSession(exchanged.Client, exchanged.Sequence, &created))
	p.id, p.granted, p.last = exchanged.Client, created.Fore, nfs4.SequenceArgs{Session: created.Session}
}

func createSession(id nfs4.ClientID, sequence uint32, r *nfs4.CreateSessionRes) op {
	fore := nfs4.Channel{MaxRequest: 2 << 20, MaxResponse: 2 << 20, MaxCachedResponse: 1024, MaxOps: 64, Slots: 64}
	return op{nfs4.OpCreateSession, &nfs4.CreateSessionArgs{Client: id, Sequence: sequence, Fore: fore}, r}
}

// serve returns the results for a COMPOUND's arguments.
func (p *peer) serve(args []byte) ([]byte, error) {
	d := svc.NewDispatcher(false)
	d.Register(p.server.Program())
	procedure := rpc.Procedure{Program: nfs4.Program, Version: nfs4.Version, Number: nfs4.ProcCompound}
	c := svc.NewCall(p.Context(), "client:1")
	defer c.Release()
	if p.conn == nil {
		p.conn = newConn()
	}
	c.Conn = p.conn
	require.True(p, d.Serve(c, append(rpc.AppendCall(nil, procedure, rpc.AuthSys{UID: p.uid}.Credential()), args...)))
	head, tail := c.Split()
	reply := slices.Clone(head)
	for _, span := range c.Bulk {
		reply = append(reply, span.Data...)
	}
	return rpc.ParseReply(append(reply, tail...))
}

func encode(ops ...op) []byte {
	var out nfs4.Coder
	for _, o := range ops {
		if out.Out = xdr.AppendUint32(out.Out, uint32(o.number)); o.args != nil {
			o.args.Code(&out)
		}
	}
	return out.Out
}

// expectRaw sends ops as they are, checks the status and the form of the reply, and returns the number of results.
func (p *peer) expectRaw(want nfs4.Status, ops ...op) int {
	p.Helper()
	results, err := p.serve(append(xdr.AppendWords(nil, 0, p.minor, uint32(len(ops))), encode(ops...)...))
	require.NoError(p, err)
	d := xdr.NewDecoder(results)
	in := nfs4.Coder{In: &d}
	var r nfs4.CompoundRes
	r.Code(&in)
	require.Equal(p, uint32(want), uint32(r.Status), "after %d results", r.Count)
	for _, o := range ops[:r.Count] {
		d.Uint32()
		switch status := nfs4.Status(d.Uint32()); {
		case status == nfs4.ErrDenied:
			p.denied.Code(&in)
		case o.result != nil && (status == nfs4.OK || o.number == nfs4.OpSetattr):
			o.result.Code(&in)
		}
	}
	require.NoError(p, d.Err())
	require.Empty(p, d.Rest())
	return int(r.Count)
}

// again sends ops with the last SEQUENCE.
func (p *peer) again(want nfs4.Status, ops ...op) int {
	p.Helper()
	var r nfs4.SequenceRes
	defer func() { p.flags = r.Flags }()
	return p.expectRaw(want, append([]op{{nfs4.OpSequence, &p.last, &r}}, ops...)...)
}

func (p *peer) expect(want nfs4.Status, ops ...op) int {
	p.Helper()
	p.last.Sequence++
	return p.again(want, ops...)
}

func (p *peer) must(ops ...op) {
	p.Helper()
	p.expect(nfs4.OK, ops...)
}

var (
	putRoot         = op{number: nfs4.OpPutRootFH}
	saveFH          = op{number: nfs4.OpSaveFH}
	reclaimComplete = op{number: nfs4.OpReclaimComplete, args: &nfs4.ReclaimCompleteArgs{}}
)

func (p *peer) putExport() op {
	root := p.server.fs.Root()
	return op{number: nfs4.OpPutFH, args: new(nfs4.Handle(root.Bytes()))}
}

func lookup(name nfs4.Name) op { return op{number: nfs4.OpLookup, args: &name} }

func remove(name nfs4.Name) op { return op{nfs4.OpRemove, &name, new(nfs4.ChangeInfo)} }

func mkdir(name nfs4.Name) op {
	return op{nfs4.OpCreate, &nfs4.CreateArgs{Type: nfs4.TypeDir, Name: name}, new(nfs4.CreateRes)}
}

func getattr(r *nfs4.Attrs, attrs ...nfs4.Attr) op {
	return op{nfs4.OpGetattr, new(nfs4.BitmapOf(attrs...)), r}
}

func write(id nfs4.Stateid, offset uint64, data []byte) op {
	return op{nfs4.OpWrite, codeFunc(func(c *nfs4.Coder) {
		(&nfs4.WriteArgs{Stateid: id, Offset: offset, Count: uint32(len(data))}).Code(c)
		c.Out = xdr.AppendPad(append(c.Out, data...), len(data))
	}), new(nfs4.WriteRes)}
}

func read(id nfs4.Stateid, count uint32, data *[]byte) op {
	return op{nfs4.OpRead, &nfs4.ReadArgs{Stateid: id, Count: count}, codeFunc(func(c *nfs4.Coder) {
		c.Bool(new(bool))
		c.Opaque(data, testPayload)
	})}
}

func closeOp(id nfs4.Stateid) op {
	return op{nfs4.OpClose, &nfs4.CloseArgs{Stateid: id}, new(nfs4.Stateid)}
}

func create(name nfs4.Name, access nfs4.Share, r *nfs4.OpenRes) op {
	return op{nfs4.OpOpen, &nfs4.OpenArgs{Access: access, Owner: []byte("o"), Create: true, Name: name}, r}
}

func claim(how nfs4.Claim) op {
	return op{nfs4.OpOpen, &nfs4.OpenArgs{Access: shareBoth, Owner: []byte("o"), Claim: how}, new(nfs4.OpenRes)}
}

// open opens or creates a file of the export, and returns its PUTFH and the stateid.
func (p *peer) open(name nfs4.Name, access nfs4.Share) (op, nfs4.Stateid) {
	p.Helper()
	var r nfs4.OpenRes
	var h nfs4.Handle
	p.must(p.putExport(), create(name, access, &r), op{number: nfs4.OpGetFH, result: &h})
	return op{number: nfs4.OpPutFH, args: &h}, r.Stateid
}

// held returns the numbers of clients, sessions and opens.
func held(s *Server) [3]int {
	stats := s.Stats()
	return [3]int{stats.Clients, stats.Sessions, stats.Opens}
}
