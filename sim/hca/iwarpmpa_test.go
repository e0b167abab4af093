package hca_test

import (
	"context"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

const (
	mpaRequest = "MPA ID Req Frame"
	mpaReply   = "MPA ID Rep Frame"
	goodReply  = mpaReply + "\x50\x02\x00\x04\x00\x04\x00\x04"
	garbage    = "SSH-2.0-some other server\r\n"
)

func TestListenerTurnsAwayWhatItCannotServe(t *testing.T) {
	for name, c := range map[string]struct{ request, answer string }{
		"revision 1":        {mpaRequest + "\x00\x01\x00\x00", mpaReply + "\x20\x01\x00\x00"},
		"not enhanced":      {mpaRequest + "\x00\x02\x00\x00", mpaReply + "\x20\x02\x00\x00"},
		"markers":           {mpaRequest + "\x90\x02\x00\x04\x00\x04\x00\x04", mpaReply + "\x20\x02\x00\x00"},
		"huge private data": {mpaRequest + "\x10\x02\xff\xff", ""},
		"garbage":           {garbage, ""},
	} {
		t.Run(name, func(t *testing.T) {
			p, _ := knock(t, verbstest.NewEnd(t, open(t, hca.Config{})), []byte(c.request))
			assert.Equal(t, c.answer, string(p.rest()))
		})
	}
}

func TestSilentDialerHoldsUpNeitherOthersNorClose(t *testing.T) {
	e := verbstest.NewEnd(t, open(t, hca.Config{}))
	silent, l := knock(t, e, []byte(mpaRequest[:5]))
	conn, err := net.Dial("tcp", l.Addr())
	require.NoError(t, err)
	request := hello()
	newRawPeer(t, conn).write(request.Append(nil))
	r, err := l.Next()
	require.NoError(t, err)
	assert.Equal(t, conn.LocalAddr().String(), r.Peer().Addr)
	require.NoError(t, r.Reject())
	require.NoError(t, l.Close())
	assert.Empty(t, silent.rest())
}

// listenRaw has a new device dial a raw peer, which answers the request as told.
func listenRaw(t *testing.T, timeout time.Duration, answer func(*rawPeer)) (*rawPeer, *verbstest.End, error) {
	e := verbstest.NewEnd(t, open(t, hca.Config{}))
	l, err := net.Listen("tcp", loopback)
	require.NoError(t, err)
	defer func() { assert.NoError(t, l.Close()) }()
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	dialed := make(chan error, 1)
	go func() {
		var err error
		e.QP, err = e.PD.Dial(ctx, l.Addr().String(), e.Config)
		dialed <- err
	}()
	conn, err := l.Accept()
	require.NoError(t, err)
	p := newRawPeer(t, conn)
	_, err = iwarp.ReadStartup(conn, false)
	require.NoError(t, err)
	answer(p)
	return p, e, await(t, dialed)
}

func say(reply string) func(*rawPeer) { return func(p *rawPeer) { p.write([]byte(reply)) } }

func TestDialSaysWhyTheHandshakeFailed(t *testing.T) {
	for name, c := range map[string]struct {
		answer func(*rawPeer)
		want   error
	}{
		"rejection":  {say(mpaReply + "\x20\x01\x00\x00"), verbs.ErrRejected},
		"markers":    {say(mpaReply + "\x90\x02\x00\x04\x00\x04\x00\x04"), verbs.ErrUnsupported},
		"revision 0": {say(mpaReply + "\x00\x00\x00\x00"), verbs.ErrUnsupported},
		"revision 3": {say(mpaReply + "\x00\x03\x00\x00"), verbs.ErrUnsupported},
		"garbage":    {say(garbage), verbs.ErrNotRDMA},
		"close":      {func(p *rawPeer) { _ = p.conn.Close() }, verbs.ErrNotRDMA},
	} {
		t.Run(name, func(t *testing.T) {
			_, _, err := listenRaw(t, waitLimit, c.answer)
			assert.ErrorIs(t, err, c.want)
		})
	}
	t.Run("silence", func(t *testing.T) {
		p, _, err := listenRaw(t, time.Second, func(*rawPeer) {})
		require.ErrorIs(t, err, verbs.ErrNotRDMA)
		assert.Empty(t, p.rest())
	})
}

func TestRevisionOneReplyAllowsNoOutboundReads(t *testing.T) {
	_, e, err := listenRaw(t, waitLimit, say(mpaReply+"\x00\x01\x00\x00"))
	require.NoError(t, err)
	assert.ErrorIs(t, e.QP.PostSend([]verbs.SendRequest{{Op: verbs.OpRead}}), verbs.ErrInvalidRequest)
}

// quiet checks that nothing comes for several times the interval between probes.
func (p *rawPeer) quiet() {
	require.NoError(p.t, p.conn.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	_, err := p.conn.Read(make([]byte, 1))
	require.ErrorIs(p.t, err, os.ErrDeadlineExceeded)
	require.NoError(p.t, p.conn.SetReadDeadline(time.Now().Add(waitLimit)))
}

func TestDialerNudgesUntilItHearsFromThePeer(t *testing.T) {
	p, e, err := listenRaw(t, waitLimit, say(goodReply))
	require.NoError(t, err)
	for range 2 {
		h, _ := p.next()
		assert.Equal(t, iwarp.Header{Op: iwarp.OpWrite, Last: true}, h)
	}
	e.Receive(0, 1)
	p.write(sendFrame(1, nil))
	require.NoError(t, e.Next().Err)
	e.Do(verbs.SendRequest{Op: verbs.OpSend})
	for h, _ := p.next(); h.Op != iwarp.OpSend; {
		h, _ = p.next()
	}
	p.quiet()
}

func TestPeerToPeerListenerWaitsForReadyToReceive(t *testing.T) {
	for name, write := range map[string]bool{"Write": true, "Read": false} {
		t.Run(name, func(t *testing.T) {
			request := hello()
			request.PeerToPeer, request.WriteRTR, request.ReadRTR = true, write, true
			p, e, reply := dialRaw(t, request)
			assert.Equal(t, []bool{true, write, !write}, []bool{reply.PeerToPeer, reply.WriteRTR, reply.ReadRTR})
			e.Post(verbs.SendRequest{Op: verbs.OpSend})
			p.quiet()

			ready, want := writeFrame(verbs.Segment{}, nil), []iwarp.Opcode{iwarp.OpSend}
			if !write {
				ready, want = readFrame(1, verbs.Segment{}), append(want, iwarp.OpReadResponse)
			}
			p.write(ready)
			var got []iwarp.Opcode
			for range want {
				h, _ := p.next()
				got = append(got, h.Op)
			}
			assert.ElementsMatch(t, want, got)
		})
	}
}

// An orderly close would keep the port until the peer had closed too, which this one never does.
func TestPortIsFreeAtOnceThoughThePeerKeepsItsSocket(t *testing.T) {
	socket, err := net.Listen("tcp", loopback)
	require.NoError(t, err)
	defer socket.Close()
	a := verbstest.NewEnd(t, open(t, hca.Config{}))
	// Another program may take the port while it is free, but not every time.
	for range 4 {
		dialled := make(chan error)
		go func() {
			qp, err := a.PD.Dial(t.Context(), socket.Addr().String(), a.Config)
			if err == nil {
				err = qp.Close()
			}
			dialled <- err
		}()
		conn, err := socket.Accept()
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		reply, err := iwarp.ReadStartup(conn, false)
		require.NoError(t, err)
		reply.Reply = true
		_, err = conn.Write(reply.Append(nil))
		require.NoError(t, err)
		require.NoError(t, await(t, dialled))

		port := netip.MustParseAddrPort(conn.RemoteAddr().String()).Port()
		if port == a.Config.LocalPort {
			return
		}
		a.Config.LocalPort = port
	}
	assert.Fail(t, "each connection came from a new port")
}
