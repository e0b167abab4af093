package harness_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/harness"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

// A rogue is a client that sends whatever it is told to.
type rogue struct {
	*verbstest.End
	t *testing.T
	h *harness.Harness
}

func (r rogue) dial() rogue {
	var err error
	r.QP, err = r.PD.Dial(r.t.Context(), r.h.Address, r.Config)
	require.NoError(r.t, err)
	return r
}

// call sends an NFS call without arguments, and lets the server do what it will.
func (r rogue) call(procedure uint32, header rpcrdma.Header) {
	header.Credits = 100
	message, err := header.Append(nil)
	require.NoError(r.t, err)
	body := rpc.AppendCall(nil, rpc.Procedure{Program: 100003, Version: 3, Number: procedure}, rpc.Credential{})
	binary.BigEndian.PutUint32(body, header.XID)
	r.Receive(0, 4096)
	r.Post(verbs.SendRequest{Op: verbs.OpSend, Local: r.Register(append(message, body...), 0).Local()})
	synctest.Wait()
}

// answer sends a reply in the reverse direction, whose RPC message has the given words.
func (r rogue) answer(header rpcrdma.Header, words ...uint32) {
	message, err := header.Append(nil)
	require.NoError(r.t, err)
	r.Post(verbs.SendRequest{Op: verbs.OpSend, Local: r.Register(xdr.AppendWords(message, words...), 0).Local()})
	synctest.Wait()
}

// greeted makes the call that opens a connection.
func (r rogue) greeted() rogue {
	r = r.dial()
	r.call(0, rpcrdma.Header{})
	return r
}

func (r rogue) expose(size int, access verbs.Access) rpcrdma.Chunk {
	s := r.Register(make([]byte, size), access).Remote()
	return rpcrdma.Chunk{{Handle: uint32(s.Key), Length: 100, Offset: s.Addr}}
}

// opened makes the call that opens a connection, and has the server drop all later ones.
func (r rogue) opened() rogue {
	r.dial().call(0, rpcrdma.Header{})
	r.h.Inject(harness.DropCall(), harness.Trigger{Times: harness.Always})
	return r
}

// misconduct is a way to fail each check, by the words that the check uses.
var misconduct = map[string]func(rogue){
	"answers no callback":        func(r rogue) { r.greeted().answer(rpcrdma.Header{Credits: 1}, 0, 1, 0, 0, 0, 0) },
	"grants no credit":           func(r rogue) { r.greeted().answer(rpcrdma.Header{}, 0, 1, 0, 0, 0, 0) },
	"no RPC reply with that XID": func(r rogue) { r.greeted().answer(rpcrdma.Header{XID: 1, Credits: 1}, 0, 1, 0, 0, 0, 0) },
	"has a chunk": func(r rogue) {
		r.greeted().answer(rpcrdma.Header{Credits: 1, Reply: rpcrdma.Chunk{{Length: 4}}}, 0, 1, 0, 0, 0, 0)
	},
	"other than ERR_CHUNK": func(r rogue) {
		r.greeted().answer(rpcrdma.Header{Version: 1, Credits: 1, Proc: rpcrdma.ProcError, Error: rpcrdma.Error{Code: rpcrdma.CodeVers}})
	},
	"is not NULL": func(r rogue) { r.dial().call(1, rpcrdma.Header{}) },
	"with 1 calls unanswered and 1 credits": func(r rogue) {
		r.h.Inject(harness.DropReply(), harness.Trigger{Procedure: "NULL"})
		r.dial().call(0, rpcrdma.Header{XID: 1})
		r.call(0, rpcrdma.Header{XID: 2})
	},
	"with 2 calls unanswered and 2 credits": func(r rogue) {
		r.opened()
		for xid := range uint32(3) {
			r.call(1, rpcrdma.Header{XID: 1 + xid})
		}
	},
	"sent twice on one connection": func(r rogue) { r.opened().call(1, rpcrdma.Header{}) },
	"both a Write chunk and a Reply chunk": func(r rogue) {
		r.opened().call(1, rpcrdma.Header{
			XID: 1, Writes: []rpcrdma.Chunk{r.expose(100, verbs.RemoteWrite)}, Reply: r.expose(100, verbs.RemoteWrite),
		})
	},
	"more than one Read chunk": func(r rogue) {
		r.opened().call(1, rpcrdma.Header{XID: 1, Reads: []rpcrdma.ReadSegment{{Position: 0}, {Position: 8}}})
	},
	"exposes 101 bytes for a segment of 100": func(r rogue) {
		r.opened().call(1, rpcrdma.Header{XID: 1, Reply: r.expose(101, verbs.RemoteWrite)})
	},
	"a right that it does not need": func(r rogue) {
		r.opened().call(1, rpcrdma.Header{XID: 1, Reply: r.expose(100, verbs.RemoteWrite|verbs.RemoteRead)})
	},
	"uses a region of XID 0x1": func(r rogue) {
		chunk := r.opened().expose(100, verbs.RemoteWrite)
		r.call(1, rpcrdma.Header{XID: 1, Reply: chunk})
		r.call(1, rpcrdma.Header{XID: 2, Reply: chunk})
	},
	"resent with an old key": func(r rogue) {
		header := rpcrdma.Header{XID: 1, Reply: r.opened().expose(100, verbs.RemoteWrite)}
		r.call(1, header)
		require.NoError(r.t, r.QP.Close())
		r.dial().call(0, rpcrdma.Header{})
		r.call(1, header)
	},
	"1 blocking verbs ran on the completion path": func(r rogue) {
		r.UseCQ(verbs.CQConfig{Depth: 8, Handle: func([]verbs.Completion) { _ = r.PD.Close() }})
		r.dial().call(0, rpcrdma.Header{})
	},
	"lost to a full queue": func(r rogue) {
		r.UseCQ(verbs.CQConfig{Depth: 1})
		r.dial().Receive(0, 1)
		r.Receive(0, 1)
	},
	"found their work queue full": func(r rogue) {
		assert.Error(r.t, r.dial().QP.PostReceive(make([]verbs.ReceiveRequest, 65)))
	},
	"1 regions were left open": func(r rogue) {
		pd, err := r.Device.AllocPD()
		require.NoError(r.t, err)
		_, err = pd.Register(make([]byte, 1), 0)
		require.NoError(r.t, err)
	},
	`"drop the reply" never fired`: func(r rogue) { r.h.Inject(harness.DropReply(), harness.Trigger{}) },
	"still exposes its memory": func(r rogue) {
		handles, buffer := r.h.Client().Handles(), make([]byte, 8)
		r.Register(buffer, verbs.RemoteWrite)
		_, _ = handles.Read(r.t.Context(), handles.Root(), buffer, 0)
	},
	"overlaps another in flight": func(r rogue) {
		handles := r.h.Client().Handles()
		r.h.Inject(harness.DelayCall(time.Second), harness.Trigger{})
		go handles.Write(context.Background(), handles.Root(), []byte("ab"), 0, true) //nolint:errcheck // Only its range matters.
		synctest.Wait()
		_, _ = handles.Write(r.t.Context(), handles.Root(), []byte("c"), 1, true)
	},
}

func TestEachCheckCanFail(t *testing.T) {
	for words, misbehave := range misconduct {
		t.Run(words, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				judged := new(recorder)
				h := harness.New(judged, harness.Config{Server: server.Config{Credits: 2}})
				t.Cleanup(func() {
					judged.end()
					assert.Contains(t, strings.Join(judged.errors, "\n"), words)
				})
				misbehave(rogue{End: verbstest.NewEnd(t, h.Device), t: t, h: h})
			})
		})
	}
}

func TestRFCOnlyExcusesHabitsAndNoRule(t *testing.T) {
	for words, isRule := range map[string]bool{
		"is not NULL": false, "sent twice on one connection": false, "both a Write chunk and a Reply chunk": false,
		"more than one Read chunk": false, "exposes 101 bytes for a segment of 100": false, "a right that it does not need": false,
		"uses a region of XID 0x1": false, "resent with an old key": false,
		"with 1 calls unanswered and 1 credits": true, "with 2 calls unanswered and 2 credits": true, "grants no credit": true,
	} {
		synctest.Test(t, func(t *testing.T) {
			judged := new(recorder)
			h := harness.New(judged, harness.Config{Server: server.Config{Credits: 2}, RFCOnly: true})
			t.Cleanup(func() {
				if judged.end(); isRule {
					assert.Contains(t, strings.Join(judged.errors, "\n"), words)
				} else {
					assert.Empty(t, judged.errors, words)
				}
			})
			misconduct[words](rogue{End: verbstest.NewEnd(t, h.Device), t: t, h: h})
		})
	}
}

func TestLeakedGoroutinesAndSocketsAreFound(t *testing.T) {
	judged, release := new(recorder), make(chan struct{})
	harness.New(judged, harness.Config{})
	go func() { <-release }()
	judged.end()
	close(release)
	assert.Contains(t, fmt.Sprint(judged.errors), "unexpected goroutines")
	assert.Contains(t, fmt.Sprint(judged.errors), "set Config.Parallel")

	judged = new(recorder)
	harness.New(judged, harness.Config{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	judged.end()
	assert.Contains(t, fmt.Sprint(judged.errors), "1 sockets were left open")
}

func TestChaosFollowsItsSeedAndItsLimit(t *testing.T) {
	run := func(seed uint64) (fired []string, report string) {
		synctest.Test(t, func(t *testing.T) {
			judged := new(recorder)
			h := harness.New(judged, harness.Config{})
			handles := h.Client().Handles()
			h.Chaos(harness.Chaos{Seed: seed, Rate: 0.2, Limit: 10, Faults: []harness.Fault{
				harness.DropReply(), harness.DuplicateReply(), harness.ReorderReply(), harness.Grant(0),
			}})
			for range 200 {
				_, err := handles.Getattr(t.Context(), handles.Root())
				require.NoError(t, err)
			}
			for _, event := range h.Fired() {
				fired = append(fired, event.Fault)
			}
			judged.Errorf("the test's own failure")
			judged.end()
			assert.Len(t, judged.errors, 1)
			report = fmt.Sprint(judged.logs)
		})
		return fired, report
	}
	first, report := run(7)
	again, _ := run(7)
	other, _ := run(8)
	assert.Len(t, first, 10)
	assert.Equal(t, first, again)
	assert.NotEqual(t, first, other)
	assert.Contains(t, report, "seed 7; 10 faults fired")
	assert.Contains(t, report, first[0]+", at GETATTR")
}

// The queue pair outlives the start of a disconnect by a moment, in which a key that is still valid works.
func TestLateRDMABlamesNoClientWhoseConnectionEndsBeforeItInvalidates(t *testing.T) {
	for range 200 {
		problems := verdict(t, harness.Config{}, func(t *testing.T, h *harness.Harness) {
			r := rogue{End: verbstest.NewEnd(t, h.Device), t: t, h: h}.greeted()
			chunk := r.Register(make([]byte, 16), verbs.RemoteRead).Remote()
			h.Inject(harness.LateRDMA(), harness.Trigger{Procedure: "WRITE"})
			r.call(7, rpcrdma.Header{XID: 1, Reads: []rpcrdma.ReadSegment{
				{Position: 40, Segment: rpcrdma.Segment{Handle: uint32(chunk.Key), Length: chunk.Length, Offset: chunk.Addr}},
			}})
			require.Len(t, h.Fired(), 1)
			h.Server.Disconnect()
		})
		require.NotContains(t, problems, "the server read memory")
	}
}
