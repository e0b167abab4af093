package hca_test

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

// A rawPeer is the far end of an iWARP connection with CRCs, played byte by byte.
type rawPeer struct {
	t    *testing.T
	conn net.Conn
}

func newRawPeer(t *testing.T, conn net.Conn) *rawPeer {
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(waitLimit)))
	return &rawPeer{t: t, conn: conn}
}

func hello() iwarp.Startup {
	return iwarp.Startup{Revision: 2, Enhanced: true, CRC: true, IRD: 4, ORD: 4}
}

// knock has e listen, and sends it the start of a connection.
func knock(t *testing.T, e *verbstest.End, first []byte) (*rawPeer, verbs.Listener) {
	l, err := e.Device.Listen(loopback)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	conn, err := net.Dial("tcp", l.Addr())
	require.NoError(t, err)
	p := newRawPeer(t, conn)
	p.write(first)
	return p, l
}

// dialRaw connects a raw peer to a new device with small socket buffers.
func dialRaw(t *testing.T, request iwarp.Startup) (*rawPeer, *verbstest.End, iwarp.Startup) {
	e := verbstest.NewEnd(t, open(t, hca.Config{SocketBuffer: 32 << 10}))
	p, l := knock(t, e, request.Append(nil))
	r, err := l.Next()
	require.NoError(t, err)
	e.QP, err = r.Accept(e.PD, e.Config)
	require.NoError(t, err)
	reply, err := iwarp.ReadStartup(p.conn, true)
	require.NoError(t, err)
	return p, e, reply
}

// rawPair returns a connection on which the raw peer has spoken first, so that either side may send.
func rawPair(t *testing.T) (*rawPeer, *verbstest.End) {
	p, e, _ := dialRaw(t, hello())
	p.write(writeFrame(verbs.Segment{}, nil))
	return p, e
}

func (p *rawPeer) write(b []byte) {
	p.t.Helper()
	_, err := p.conn.Write(b)
	require.NoError(p.t, err)
}

// rest reads until the connection ends, by a close or a reset.
func (p *rawPeer) rest() []byte {
	p.t.Helper()
	b, err := io.ReadAll(p.conn)
	require.NotErrorIs(p.t, err, os.ErrDeadlineExceeded, "the connection did not end")
	return b
}

// next reads one FPDU and checks its CRC.
func (p *rawPeer) next() (iwarp.Header, []byte) {
	p.t.Helper()
	var start [iwarp.MaxHeaderSize]byte
	_, err := io.ReadFull(p.conn, start[:])
	require.NoError(p.t, err)
	h, err := iwarp.ParseHeader(&start)
	require.NoError(p.t, err)
	whole := make([]byte, h.Size()+h.Length+h.TrailerSize())
	_, err = io.ReadFull(p.conn, whole[copy(whole, start[:]):])
	require.NoError(p.t, err)
	payload := whole[h.Size():][:h.Length]
	require.Equal(p.t, frame(h, payload), whole)
	return h, payload
}

func frame(h iwarp.Header, payload []byte) []byte {
	h.Length = len(payload)
	b := append(h.Append(nil), payload...)
	digest := iwarp.Digest{Enabled: true}
	digest.Add(b)
	return digest.AppendTrailer(b, &h)
}

func taggedFrame(op iwarp.Opcode, to verbs.Segment, payload []byte) []byte {
	return frame(iwarp.Header{Op: op, Last: true, STag: uint32(to.Key), Offset: to.Addr}, payload)
}

func writeFrame(to verbs.Segment, payload []byte) []byte {
	return taggedFrame(iwarp.OpWrite, to, payload)
}

func sendFrame(msn uint32, payload []byte) []byte {
	return frame(iwarp.Header{Op: iwarp.OpSend, Last: true, MSN: msn}, payload)
}

func readFrame(msn uint32, from verbs.Segment) []byte {
	request := iwarp.ReadRequest{Size: from.Length, SourceSTag: uint32(from.Key), SourceOffset: from.Addr}
	return frame(iwarp.Header{Op: iwarp.OpReadRequest, Last: true, MSN: msn}, request.Append(nil))
}
