package tcprpc

import (
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/nfsrdma/nfsrdma/internal/transport/record"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestReplyIsTheSameHoweverItIsFragmented(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data := pattern(rapid.IntRange(0, 200).Draw(t, "data"))
		tail := pattern(4 * rapid.IntRange(0, 20).Draw(t, "tail words"))
		message := replyTo([]byte{1, 2, 3, 4}, append(xdr.AppendOpaque(nil, data), tail...))
		framed := frame(message, rapid.SliceOf(rapid.IntRange(0, 60)).Draw(t, "fragments")...)
		want := replyTo(message, append(xdr.AppendUint32(nil, uint32(len(data))), tail...))

		call := echoCall(data, 0)
		call.Reply = make([]byte, len(want)+rapid.IntRange(0, 300).Draw(t, "spare room"))
		r := newRecordReader(iotest.HalfReader(bytes.NewReader(append(framed, frame([]byte{0, 0, 0, 9})...))))
		result, err := readReply(r, r.begin(), call)
		require.NoError(t, err)
		assert.Equal(t, want, call.Reply[:result.ReplyLen])
		assert.Equal(t, data, call.Sink[:result.SinkLen])
		assert.EqualValues(t, 9, r.begin())
		require.NoError(t, r.failure())
	})
}

func TestReplyWithoutTheBulkResultStaysWhole(t *testing.T) {
	message := replyTo([]byte{1, 2, 3, 4}, pattern(40))
	call := echoCall(pattern(8), 0)
	call.Locate = func([]byte) (int, bool) { return 0, false }
	r := newRecordReader(bytes.NewReader(frame(message)))
	result, err := readReply(r, r.begin(), call)
	require.NoError(t, err)
	assert.Equal(t, rpc.Result{ReplyLen: len(message)}, result)
	assert.Equal(t, message, call.Reply)
}

// A destinations reader counts the bytes that are read straight into sink.
type destinations struct {
	io.Reader
	sink   []byte
	direct int
}

func (d *destinations) Read(p []byte) (int, error) {
	n, err := d.Reader.Read(p)
	if &p[:cap(p)][cap(p)-1] == &d.sink[cap(d.sink)-1] {
		d.direct += n
	}
	return n, err
}

func TestBulkResultBypassesTheBuffer(t *testing.T) {
	call := echoCall(pattern(maxPayload), 0)
	framed := frame(replyTo(call.Head, xdr.AppendOpaque(nil, call.Payload)))
	stream := &destinations{Reader: bytes.NewReader(framed), sink: call.Sink}
	r := newRecordReader(stream)
	_, err := readReply(r, r.begin(), call)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, stream.direct, maxPayload-record.BufferSize)
}

func TestEndlessEmptyFragmentsHitTheBound(t *testing.T) {
	r := newRecordReader(bytes.NewReader(make([]byte, maxRecord+record.MarkSize)))
	r.begin()
	require.ErrorIs(t, r.failure(), rpc.ErrProtocol)
}

// joinRecord is the plain way to take the first record from a stream.
func joinRecord(stream []byte) (message, rest []byte, ok bool) {
	for len(stream) >= 4 {
		mark := binary.BigEndian.Uint32(stream)
		size := int(mark & 0x7fffffff)
		if size > len(stream)-4 {
			break
		}
		message, stream = append(message, stream[4:4+size]...), stream[4+size:]
		if mark>>31 == 1 {
			return message, stream, true
		}
	}
	return nil, nil, false
}

// FuzzRecordReader checks that every reply which is accepted holds exactly the bytes of its record.
func FuzzRecordReader(f *testing.F) {
	message := replyTo([]byte{1, 2, 3, 4}, append(xdr.AppendOpaque(nil, "hello"), 0, 0, 0, 7))
	f.Add(slices.Concat(frame(message), frame(message, 1, 0, 29)), uint8(8), uint8(5), int8(24))
	f.Add(slices.Concat(frame(message), frame(message[:30])), uint8(4), uint8(200), int8(24))
	f.Add(frame(message), uint8(100), uint8(0), int8(-1))
	f.Add([]byte("SSH-2.0-OpenSSH\r\n"), uint8(0), uint8(1), int8(0))
	f.Fuzz(func(t *testing.T, stream []byte, room, sink uint8, offset int8) {
		call := &rpc.Call{
			Reply:  make([]byte, rpc.ReplyHeaderSize+int(room)),
			Sink:   make([]byte, sink),
			Locate: func([]byte) (int, bool) { return int(offset), offset != -1 },
		}
		r := newRecordReader(bytes.NewReader(stream))
		for xid := r.begin(); r.failure() == nil; xid = r.begin() {
			result, err := readReply(r, xid, call)
			want, rest, whole := joinRecord(stream)
			stream = rest
			if err != nil || r.failure() != nil {
				continue
			}
			require.True(t, whole)
			if n := result.SinkLen; n > 0 {
				start := int(offset) + 4
				require.Equal(t, want[start:start+n], call.Sink[:n])
				want = slices.Delete(want, start, start+xdr.RoundUp(n))
			}
			require.Equal(t, want, call.Reply[:result.ReplyLen])
		}
		require.NotErrorIs(t, r.failure(), io.EOF)
	})
}
