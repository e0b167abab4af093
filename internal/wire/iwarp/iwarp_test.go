package iwarp

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// linuxReply is what svcrdma answers over siw.
const linuxReply = "MPA ID Rep Frame\x10\x02\x00\x0c\x00\x00\x00\x80\xf6\xab\x0e\x18\x01\x00\x03\x03"

func TestStartupFramesHaveTheLayoutOfRFC6581(t *testing.T) {
	request := Startup{Revision: 2, Enhanced: true, CRC: true, PeerToPeer: true, WriteRTR: true, IRD: 128, ORD: 1, PrivateData: []byte("x")}
	assert.Equal(t, "MPA ID Req Frame\x50\x02\x00\x05\x80\x80\x80\x01x", string(request.Append(nil)))

	stream := strings.NewReader(linuxReply + "next")
	reply, err := ReadStartup(stream, true)
	require.NoError(t, err)
	assert.Equal(t, Startup{Reply: true, Revision: 2, Enhanced: true, ORD: 128, PrivateData: []byte(linuxReply[24:])}, reply)
	assert.Equal(t, 4, stream.Len())
}

func TestBadStartupFramesAreRefused(t *testing.T) {
	for _, stream := range []string{
		"HTTP", "SSH-2.0-OpenSSH_9.2p1 Debian\r\n", "MPA ID Req Frame\x00\x02\x00\x00",
		"MPA ID Rep Frame\x00\x02\x02\x01", "MPA ID Rep Frame\x10\x02\x00\x03abc",
	} {
		_, err := ReadStartup(strings.NewReader(stream), true)
		assert.ErrorIs(t, err, ErrNotMPA, "%q", stream)
	}
	for n := range len(linuxReply) {
		_, err := ReadStartup(strings.NewReader(linuxReply[:n]), true)
		assert.Contains(t, []error{io.EOF, io.ErrUnexpectedEOF}, err, "first %d bytes", n)
	}
}

// The FPDU of RFC 5044 figure 5 begins with a marker, which its CRC covers.
func TestCRCMatchesRFC5044(t *testing.T) {
	h := Header{Op: OpSend, Last: true, MSN: 1, Length: 24}
	fpdu := append(h.Append(make([]byte, 4)), make([]byte, 24)...)
	assert.Equal(t, "\x00\x2a\x41\x43", string(fpdu[4:8]))
	d := Digest{Enabled: true}
	d.Add(fpdu)
	assert.Equal(t, "\x52\x23\x99\x83", string(d.AppendTrailer(nil, &h)))
}

func TestCRCCoversThePad(t *testing.T) {
	h, d := Header{Length: 1}, Digest{Enabled: true}
	trailer := d.AppendTrailer(nil, &h)
	require.Len(t, trailer, 7)
	assert.True(t, d.CheckTrailer(trailer))
	trailer[0] = 1
	assert.False(t, d.CheckTrailer(trailer))
	assert.True(t, new(Digest).CheckTrailer(trailer), "without CRCs nothing is checked")
}

func parse(wire []byte) (Header, error) {
	var b [MaxHeaderSize]byte
	copy(b[:], wire)
	return ParseHeader(&b)
}

var headers = map[string]Header{
	"\x00\x13\x81\x40\x00\x00\x01\x02\x00\x00\x00\x03\x00\x00\x00\x04": {Op: OpWrite, Length: 5, STag: 0x102, Offset: 3<<32 | 4},
	"\x00\x2e\x41\x41\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x09\x00\x00\x00\x00": {
		Op: OpReadRequest, Last: true, Length: ReadRequestSize, MSN: 9,
	},
	"\x00\x12\x41\x44\x00\x00\x01\x02\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x08": {
		Op: OpSendInvalidate, Last: true, STag: 0x102, MSN: 1, Offset: 8,
	},
}

func TestHeadersHaveTheLayoutOfRFC5040(t *testing.T) {
	for wire, want := range headers {
		assert.Equal(t, wire, string(want.Append(nil)))
		got, err := parse([]byte(wire))
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestBadHeadersNameTheirCause(t *testing.T) {
	for wire, want := range map[string]Cause{
		"\x00\x20\x82\x40": CauseTaggedVersion,
		"\x00\x20\x02\x43": CauseUntaggedVersion,
		"\x00\x20\x81\x80": CauseRDMAPVersion,
		"\x00\x20\x01\x48": CauseOpcode,
		"\x00\x20\x81\x43": CauseOpcode,
		"\x00\x0d\x81\x40": CauseLength,
		"\x00\x2e\x41\x41": CauseQueue,
	} {
		_, err := parse([]byte(wire))
		assert.Equal(t, want, err, "%x", wire)
	}
}

func TestControlPayloadsHaveTheLayoutOfRFC5040(t *testing.T) {
	request := ReadRequest{SinkSTag: 1, SinkOffset: 2, Size: 3, SourceSTag: 4, SourceOffset: 5}
	wire := request.Append(nil)
	assert.Equal(t, []byte{0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 5}, wire)
	assert.Equal(t, request, ParseReadRequest((*[ReadRequestSize]byte)(wire)))
	assert.Equal(t, []byte{0x12, 0x02, 0, 0}, AppendTerminate(nil, CauseNoBuffer))
	assert.EqualError(t, ParseTerminate(&[TerminateSize]byte{0x21, 0x02}), "layer 2, type 1, code 2")
}

func FuzzHeader(f *testing.F) {
	for wire := range headers {
		f.Add([]byte(wire))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		h, err := parse(wire)
		if err != nil {
			return
		}
		require.GreaterOrEqual(t, h.Length, 0)
		again, err := parse(h.Append(nil))
		require.NoError(t, err)
		require.Equal(t, h, again)
	})
}

func FuzzStartup(f *testing.F) {
	f.Add([]byte(linuxReply))
	f.Fuzz(func(t *testing.T, wire []byte) {
		s, err := ReadStartup(bytes.NewReader(wire), true)
		if err != nil {
			return
		}
		require.LessOrEqual(t, len(s.PrivateData), MaxPrivateData)
		again, err := ReadStartup(bytes.NewReader(s.Append(nil)), true)
		require.NoError(t, err)
		require.Equal(t, s, again)
	})
}
