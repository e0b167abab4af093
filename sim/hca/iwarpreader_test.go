package hca_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/iwarp"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

// terminate spells out the FPDU of RFC 5040 §4.8, without the codec.
func terminate(layerAndType, code byte) []byte {
	b := []byte{0, 22, 0x41, 0x47, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 0, layerAndType, code, 0, 0}
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, crc32.MakeTable(crc32.Castagnoli)))
}

// A target is an End's memory: four regions with guard bytes around each. It has the same keys and device addresses
// on every new device.
type target struct {
	memory                        []byte
	writable, readable, sink, box verbs.Segment
}

const targetSize = 2 * page // Enough to be read straight from the socket.

func (m *target) region(i int) []byte { return m.memory[100+i*3*page:][:targetSize] }

func newTarget(t *testing.T, e *verbstest.End) *target {
	m := &target{memory: aligned(12 * page)}
	_, m.writable = bind(t, e, verbs.RemoteWrite, m.region(0))
	m.sink = e.Register(m.region(1), verbs.ReadSink).Local()
	m.box = e.Register(m.region(2), verbs.LocalWrite).Local()
	m.readable = e.Register(m.region(3), verbs.RemoteRead).Remote()
	require.NoError(t, e.QP.PostReceive([]verbs.ReceiveRequest{{Local: m.box}}))
	return m
}

// intact reports whether nothing has changed but the regions that may. It clears those.
func (m *target) intact() bool {
	for i := range 3 {
		clear(m.region(i))
	}
	return zero(m.memory)
}

func flip(b []byte, at int, bits byte) []byte {
	b[(at+len(b))%len(b)] ^= bits
	return b
}

func rekey(s verbs.Segment) verbs.Segment {
	s.Key++
	return s
}

type violation struct {
	name     string
	frames   []byte
	want     []byte
	err      error
	needRead bool // The End has asked for 8 bytes.
}

func violations(m *target) []violation {
	data, access, link := []byte("8 bytes!"), verbs.ErrRemoteAccess, verbs.ErrLink
	begun := frame(iwarp.Header{Op: iwarp.OpSend, MSN: 1}, data)
	response := func(to verbs.Segment, b []byte) []byte { return taggedFrame(iwarp.OpReadResponse, to, b) }
	untagged := func(op iwarp.Opcode, key verbs.Key, offset uint64) []byte {
		return frame(iwarp.Header{Op: op, Last: true, MSN: 1, STag: uint32(key), Offset: offset}, data)
	}
	return []violation{
		{"Write by a stale key", writeFrame(rekey(m.writable), data), terminate(0x11, 0), access, false},
		{"Write past the end", writeFrame(m.writable.Slice(targetSize-7, 7), data), terminate(0x11, 1), access, false},
		{"Write before the start", writeFrame(verbs.Segment{Key: m.writable.Key, Addr: m.writable.Addr - 1}, data),
			terminate(0x11, 1), access, false},
		{"Write without the right", writeFrame(m.readable, data), terminate(0x01, 2), access, false},
		{"Write to a Read's sink", writeFrame(m.sink, data), terminate(0x01, 2), access, true},
		{"Read by a stale key", readFrame(1, rekey(m.readable)), terminate(0x01, 0), access, false},
		{"Read past the end", readFrame(1, verbs.Segment{Key: m.readable.Key, Addr: m.readable.Addr + 1, Length: targetSize}),
			terminate(0x01, 1), access, false},
		{"Read without the right", readFrame(1, m.writable), terminate(0x01, 2), access, false},
		{"Read out of sequence", readFrame(2, m.readable), terminate(0x12, 3), link, false},
		{"short Read Request", untagged(iwarp.OpReadRequest, 0, 0), terminate(0x20, 3), link, false},
		{"Send out of sequence", sendFrame(2, data), terminate(0x12, 3), link, false},
		{"Send repeated", append(sendFrame(1, data), sendFrame(1, data)...), terminate(0x12, 3), link, false},
		{"Send starts late", untagged(iwarp.OpSend, 0, 4), terminate(0x12, 4), link, false},
		{"Send with a hole", append(begun, untagged(iwarp.OpSend, 0, 9)...), terminate(0x12, 4), link, false},
		{"Send too long", sendFrame(1, noise(targetSize+1)), terminate(0x12, 5), verbs.ErrTooLong, false},
		{"no Receive", append(sendFrame(1, data), sendFrame(2, data)...), terminate(0x12, 2), verbs.ErrNoReceive, false},
		{"invalidating a plain region", untagged(iwarp.OpSendInvalidate, m.readable.Key, 0), terminate(0x01, 9), access, false},
		{"CRC of a Send", flip(sendFrame(1, data), -1, 1), terminate(0x20, 2), link, false},
		{"CRC of a large Write", flip(writeFrame(m.writable, noise(targetSize)), 5000, 1), terminate(0x20, 2), link, false},
		{"CRC of a Read Request", flip(readFrame(1, m.readable), -1, 1), terminate(0x20, 2), link, false},
		{"tagged DDP version", flip(writeFrame(m.writable, data), 2, 3), terminate(0x11, 4), link, false},
		{"untagged DDP version", flip(sendFrame(1, data), 2, 3), terminate(0x12, 6), link, false},
		{"RDMAP version", flip(sendFrame(1, data), 3, 0xc0), terminate(0x02, 5), link, false},
		{"unknown opcode", flip(sendFrame(1, data), 3, 8), terminate(0x02, 6), link, false},
		{"wrong queue", flip(sendFrame(1, data), 11, 1), terminate(0x12, 1), link, false},
		{"length within the header", flip(sendFrame(1, nil), 1, 16), terminate(0x20, 3), link, false},
		{"unsolicited Read Response", response(m.sink, data), terminate(0x02, 6), link, false},
		{"short Read Response", response(m.sink, data[:7]), terminate(0x11, 1), access, true},
		{"long Read Response", response(m.sink, noise(9)), terminate(0x11, 1), access, true},
		{"shifted Read Response", response(m.sink.Slice(1, 8), data), terminate(0x11, 1), access, true},
		{"Read Response elsewhere", response(m.writable, data), terminate(0x11, 0), access, true},
		{"Terminate gets no answer", terminate(0x11, 0), []byte{}, access, false},
	}
}

func TestEachViolationGetsItsTerminate(t *testing.T) {
	_, model := rawPair(t)
	for _, v := range violations(newTarget(t, model)) {
		t.Run(v.name, func(t *testing.T) {
			p, e := rawPair(t)
			m := newTarget(t, e)
			if v.needRead {
				e.Post(verbs.SendRequest{Op: verbs.OpRead, Signaled: true, Local: m.sink.Slice(0, 8)})
				p.next()
			}
			p.write(v.frames)
			assert.Equal(t, v.want, p.rest())
			require.ErrorIs(t, e.Failure(), v.err)
			assert.True(t, zero(m.region(1)), "the sink was written")
			assert.True(t, m.intact())
			if v.needRead || v.name == "CRC of a Send" {
				assert.ErrorIs(t, e.Next().Err, verbs.ErrFlushed)
			}
		})
	}
}

func TestFramesMayBeSplitAtAnyByte(t *testing.T) {
	p, e := rawPair(t)
	m := newTarget(t, e)
	data := noise(400)
	// Each round sends a Write, a Read Request and a Send of two FPDUs, in two pieces.
	for cut := 1; ; cut++ {
		msn, sent := uint32(cut), data[cut:][:11]
		stream := slices.Concat(writeFrame(m.writable.Slice(5*cut, 5), sent[:5]), readFrame(msn, m.readable.Slice(0, 3)),
			frame(iwarp.Header{Op: iwarp.OpSend, MSN: msn}, sent[:6]),
			frame(iwarp.Header{Op: iwarp.OpSend, MSN: msn, Offset: 6, Last: true}, sent[6:]))
		if cut == len(stream) {
			return
		}
		p.write(stream[:cut])
		time.Sleep(time.Millisecond) // Lets the reader see the first piece alone.
		p.write(stream[cut:])
		require.Equal(t, verbs.Completion{Op: verbs.OpReceive, Length: 11}, e.Next(), "cut at %d", cut)
		require.Equal(t, sent, m.region(2)[:11])
		require.Equal(t, sent[:5], m.region(0)[5*cut:][:5])
		h, _ := p.next()
		require.Equal(t, iwarp.Header{Op: iwarp.OpReadResponse, Last: true, Length: 3}, h)
		require.NoError(t, e.QP.PostReceive([]verbs.ReceiveRequest{{Local: m.box}}))
	}
}

// socketPair returns a connection that uses up no port, however often the fuzzer asks.
func socketPair(t *testing.T) (conns [2]*net.UnixConn) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "socket")
		conn, err := net.FileConn(file)
		require.NoError(t, err)
		require.NoError(t, file.Close())
		conns[i] = conn.(*net.UnixConn)
	}
	return conns
}

func FuzzLink(f *testing.F) {
	at := func(key verbs.Key) verbs.Segment {
		return verbs.Segment{Key: key, Addr: uint64(key)<<32 | 100, Length: targetSize}
	}
	model := target{writable: at(0x101), sink: at(0x200), box: at(0x300), readable: at(0x400)}
	for _, v := range violations(&model) {
		f.Add(v.frames, true)
		f.Add(v.frames, false)
	}
	f.Add(slices.Concat(writeFrame(model.writable, noise(9)), readFrame(1, model.readable), sendFrame(1, noise(5)),
		taggedFrame(iwarp.OpReadResponse, model.sink, noise(8))), false)

	f.Fuzz(func(t *testing.T, stream []byte, crc bool) {
		e, conns := verbstest.NewEnd(t, open(t, hca.Config{})), socketPair(t)
		p := newRawPeer(t, conns[1])
		var err error
		e.QP, err = hca.Adopt(e.PD, conns[0], e.Config, crc)
		require.NoError(t, err)
		m := newTarget(t, e)
		named := target{nil, m.writable, m.readable, m.sink, m.box}
		require.Equal(t, model, named, "the seeds name other regions")
		e.Post(verbs.SendRequest{Op: verbs.OpRead, Local: m.sink.Slice(0, 8)})
		p.write(writeFrame(verbs.Segment{}, nil))
		_, err = io.ReadFull(p.conn, make([]byte, len(readFrame(1, m.sink))))
		require.NoError(t, err)

		_, _ = io.Copy(p.conn, bytes.NewReader(stream)) // The link may hang up first.
		_ = conns[1].CloseWrite()
		p.rest()
		require.Error(t, e.Failure())
		require.True(t, zero(m.region(1)[8:]), "a byte landed past the Read")
		require.True(t, m.intact())
	})
}
