package gonfsclient

import (
	"context"
	"encoding/binary"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const interval = 5 * time.Second

func words(values ...uint32) (b []byte) {
	for _, v := range values {
		b = xdr.AppendUint32(b, v)
	}
	return b
}

func callOf(xid uint32, proc nfs3.Proc, args ...uint32) []byte {
	return append(words(xid, 0, 2, nfs3.Program, nfs3.Version, uint32(proc), 0, 0, 0, 0), words(args...)...)
}

func framed(message []byte) []byte {
	return append(record.AppendMark(nil, len(message)), message...)
}

// A scripted transport answers every call with the same results, after a delay.
type scripted struct {
	rpc.Transport
	delay     time.Duration
	jukeboxes int32
	results   []byte
	calls     atomic.Int32
}

func (*scripted) MaxPayload() int { return 1 << 20 }

func (s *scripted) RoundTrip(ctx context.Context, call *rpc.Call) (rpc.Result, error) {
	results := s.results
	if s.calls.Add(1) <= s.jukeboxes {
		results = words(uint32(nfs3.ErrJukebox), 0, 0)
	}
	select {
	case <-time.After(s.delay):
		return rpc.Result{ReplyLen: copy(call.Reply, append(words(0, 1, 0, 0, 0, 0), results...))}, nil
	case <-ctx.Done():
		return rpc.Result{}, ctx.Err()
	}
}

func (s *scripted) relay() *relay {
	return &relay{transport: s, readSize: 1 << 20, writeSize: 1 << 20, logger: slog.New(slog.DiscardHandler)}
}

// A peer plays the library, on a fake clock.
type peer struct {
	t       *testing.T
	conn    net.Conn
	replies chan []byte
}

func play(t *testing.T, s *scripted, f func(*peer)) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer startBridge(far, s.relay(), interval).close()
		p := &peer{t: t, conn: near, replies: make(chan []byte, 1000)}
		go func() {
			for in := record.NewReader(near, maxRecord); ; {
				reply, _, err := readRecord(in)
				if err != nil {
					return
				}
				p.replies <- reply
			}
		}()
		f(p)
	})
}

// send writes bytes, waits, and returns the number of replies so far.
func (p *peer) send(b []byte, wait time.Duration) int {
	_, err := p.conn.Write(b)
	require.NoError(p.t, err)
	time.Sleep(wait)
	synctest.Wait()
	return len(p.replies)
}

func (p *peer) nextStat() rpc.AcceptStat {
	return rpc.AcceptStat(binary.BigEndian.Uint32((<-p.replies)[20:]))
}

var remove, removed = framed(callOf(7, nfs3.ProcRemove, 0, 0)), words(0, 0, 0)

func TestResendsRunOnceAndAreAnsweredOnce(t *testing.T) {
	s := &scripted{delay: 12 * time.Second, results: removed}
	play(t, s, func(p *peer) {
		assert.Zero(t, p.send(remove, interval))
		assert.Zero(t, p.send(remove, interval))
		assert.Equal(t, 1, p.send(remove, time.Hour))
	})
	assert.EqualValues(t, 1, s.calls.Load())
}

func TestReplyJustBeforeAResendWaitsForIt(t *testing.T) {
	play(t, &scripted{delay: interval - time.Millisecond, results: removed}, func(p *peer) {
		assert.Zero(t, p.send(remove, interval))
		assert.Equal(t, 1, p.send(remove, 0))
	})
}

func TestResendThatCrossesItsReplyIsNotRunAgain(t *testing.T) {
	s := &scripted{results: removed}
	play(t, s, func(p *peer) {
		assert.Equal(t, 1, p.send(remove, time.Millisecond))
		assert.Equal(t, 1, p.send(remove, interval/10))
		time.Sleep(interval / 2)
		first, second := <-p.replies, <-p.replies
		assert.Equal(t, first, second)
	})
	assert.EqualValues(t, 1, s.calls.Load())
}

func TestCallEndsWhenTheLibraryGivesUp(t *testing.T) {
	play(t, &scripted{delay: time.Hour}, func(p *peer) {
		for range librarySends {
			assert.Zero(t, p.send(remove, interval))
		}
		assert.Equal(t, 1, p.send(remove, 0))
		assert.Equal(t, rpc.SystemErr, p.nextStat())
	})
}

func TestJukeboxIsRetried(t *testing.T) {
	s := &scripted{jukeboxes: 3, results: removed}
	play(t, s, func(p *peer) {
		require.Equal(t, 1, p.send(remove, time.Second))
		assert.Equal(t, removed, (<-p.replies)[rpc.ReplyHeaderSize:])
	})
	assert.EqualValues(t, 4, s.calls.Load())
}

func TestCallsBeyondTheBudgetWaitForTheirResend(t *testing.T) {
	s := &scripted{delay: time.Second, results: words(5, 0)}
	read := func(xid uint32) []byte { return framed(callOf(xid, nfs3.ProcRead, 0, 0, 0, 1<<31)) }
	play(t, s, func(p *peer) {
		for xid := range uint32(260) {
			p.send(read(xid), 0)
		}
		taken := int(s.calls.Load())
		assert.InDelta(t, 252, taken, 1)
		time.Sleep(interval)
		assert.Equal(t, taken+1, p.send(read(259), 2*time.Second))
	})
}

func TestBadCallsAreRefusedAndTheConnectionLives(t *testing.T) {
	s := &scripted{}
	play(t, s, func(p *peer) {
		null := callOf(1, nfs3.ProcNull)
		for _, c := range []struct {
			bytes []byte
			want  rpc.AcceptStat
		}{
			{framed(null[:20]), rpc.GarbageArgs},
			{framed(slices.Concat(null, make([]byte, maxRecord))), rpc.GarbageArgs},
			{framed(callOf(1, nfs3.ProcWrite, 0, 0, 0, 1<<30, 2, 1<<30)), rpc.GarbageArgs},
			{framed(callOf(1, nfs3.NumProcs)), rpc.ProcUnavail},
			{framed(words(1, 0, 2, 100005, 3, 0, 0, 0, 0, 0)), rpc.ProgUnavail},
			{framed(words(1, 0, 2, nfs3.Program, 4, 0, 0, 0, 0, 0)), rpc.ProgMismatch},
			{slices.Concat(framed(nil), words(6), null[:6], framed(null[6:])), rpc.Success},
		} {
			require.Equal(t, 1, p.send(c.bytes, time.Millisecond))
			assert.Equal(t, c.want, p.nextStat())
		}
	})
	assert.EqualValues(t, 1, s.calls.Load())
}

func TestImpossibleRepliesNeverReachTheLibrary(t *testing.T) {
	write := callOf(1, nfs3.ProcWrite, 0, 0, 0, 4, 2, 4, 0)
	for name, c := range map[string]struct{ call, results []byte }{
		"no status":        {callOf(1, nfs3.ProcGetattr), nil},
		"huge handle":      {callOf(1, nfs3.ProcLookup), words(0, 1<<30)},
		"huge link":        {callOf(1, nfs3.ProcReadlink), words(0, 0, 1<<30)},
		"missing data":     {callOf(1, nfs3.ProcRead, 0, 0, 0, 4), words(0, 0, 8, 0, 8)},
		"wrote too much":   {write, words(0, 0, 0, 5, 2, 0, 0)},
		"wrote nothing":    {write, words(0, 0, 0, 0, 2, 0, 0)},
		"endless listing":  {callOf(1, nfs3.ProcReaddirplus, 0, 0, 0, 0, 0, 512, 4096), words(0, 0, 0, 0, 0, 0)},
		"huge name":        {callOf(1, nfs3.ProcReaddir, 0, 0, 0, 0, 0, 4096), words(0, 0, 0, 0, 1, 0, 0, 1<<30)},
		"truncated FSINFO": {callOf(1, nfs3.ProcFsinfo), words(0, 0, 1)},
	} {
		r := (&scripted{results: c.results}).relay()
		assert.Equal(t, accepted(rpc.SystemErr), r.serve(t.Context(), r.parse(c.call, true)), name)
	}
}

func TestAnyCallAndAnyResultGetABoundedReply(t *testing.T) {
	some := rapid.SliceOfN(rapid.OneOf(rapid.Uint32Range(0, 4), rapid.Uint32Range(1<<16, 1<<32-1)), 0, 30)
	rapid.Check(t, func(t *rapid.T) {
		r := (&scripted{results: words(some.Draw(t, "results")...)}).relay()
		proc := nfs3.Proc(rapid.Uint32Range(0, nfs3.NumProcs).Draw(t, "procedure"))
		q := r.parse(callOf(1, proc, some.Draw(t, "args")...), true)
		require.LessOrEqual(t, q.size(), maxRecord)
		require.Zero(t, len(r.serve(t.Context(), q).head)%wordSize)
	})
}
