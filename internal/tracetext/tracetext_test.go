package tracetext

import (
	"bytes"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func words(w ...uint32) []byte          { return xdr.AppendWords(nil, w...) }
func accepted(results ...uint32) []byte { return xdr.AppendWords(words(1, 1, 0, 0, 0, 0), results...) }

var (
	read3    = rpc.Procedure{Program: 100003, Version: 3, Number: 6}
	compound = rpc.Procedure{Program: 100003, Version: 4, Number: 1}
	callback = rpc.Procedure{Program: 0x40000000, Version: 1, Number: 1}
	mnt      = rpc.Procedure{Program: 100005, Version: 3, Number: 1}
)

func TestLineHasEveryField(t *testing.T) {
	trace := &rpc.Trace{
		XID: 0xabc, Procedure: read3, Reply: accepted(0), SinkLen: 4097, Sends: 2, Lost: errors.New("no reply in time"),
		Start: time.Date(2026, 1, 2, 4, 4, 5, 6000, time.FixedZone("", 3600)), Total: 1500 * time.Millisecond, OnWire: 42 * time.Microsecond,
		Path: rpc.Path{Server: "[::1]:20049", Local: netip.IPv6Loopback()}, Connection: 3, Device: "mlx5_0",
		CreditsAsked: 128, CreditsGranted: 64,
		Segments: []rpc.Segment{
			{Send: 1, Chunk: rpc.WriteChunk, Key: 1, Length: 4100, Invalidation: rpc.InvalidatedByDisconnect},
			{Send: 2, Chunk: rpc.ReadChunk, Key: 2, Length: 8, Invalidation: rpc.InvalidatedByDeregistration},
			{Send: 2, Chunk: rpc.WriteChunk, Key: 3, Length: 4097, Written: 4097, Invalidation: rpc.InvalidatedRemotely},
			{Send: 2, Chunk: rpc.WriteChunk, Key: 4, Length: 3, Invalidation: rpc.InvalidatedLocally},
		},
	}
	assert.Equal(t, "2026-01-02T03:04:05.000006Z xid=0x00000abc proc=NFS3.READ status=OK bytes=4097 "+
		"send1.write=0x00000001:4100/0:disconnected position=0 read=0x00000002:8:deregistered "+
		"write=0x00000003:4097/4097:remote,0x00000004:3/0:local credits=128/64 resends=1 wire=0.042ms total=1500.000ms "+
		`conn=3 peer=[::1]:20049 local=::1 device=mlx5_0 lost="no reply in time"`+"\n", string(Append(nil, trace)))
}

func TestProceduresAndStatusesHaveTheRFCsNames(t *testing.T) {
	// WRITE has a stateid, an offset, a stability and a length of 4. GETFH is 10, and SECINFO, 33, is not in the codec.
	write := words(0, 2, 2, 38, 0, 0, 0, 0, 0, 0, 0, 4)
	sequence := words(11, 0, 0, 0, 0, 1, 0, 0, 0, 0)
	for want, trace := range map[string]rpc.Trace{
		"NFS3.READ status=NFS3ERR_JUKEBOX":   {Procedure: read3, Reply: accepted(10008)},
		"NFS3.READ status=NFS3ERR_ACCES":     {Procedure: read3, Reply: accepted(13)},
		"NFS3.READ status=NFS3ERR_10009":     {Procedure: read3, Reply: accepted(10009)},
		"NFS3.READ status=MALFORMED":         {Procedure: read3, Reply: accepted()},
		"NFS3.READ status=RPC_GARBAGE_ARGS":  {Procedure: read3, Reply: words(1, 1, 0, 0, 0, 4)},
		"NFS3.READ status=RPC_AUTH_ERROR_5":  {Procedure: read3, Reply: words(1, 1, 1, 1, 5)},
		"NFS3.READ status=RPC_MISMATCH":      {Procedure: read3, Reply: words(1, 1, 1, 0, 3, 3)},
		"NFS3.READ status=NOT_SENT":          {Procedure: read3, Err: syscall.EIO},
		"NFS3.READ status=FAILED":            {Procedure: read3, Err: syscall.EIO, Sends: 1},
		"MOUNT.MNT status=MNT3ERR_NOENT":     {Procedure: mnt, Reply: accepted(2)},
		"MOUNT.EXPORT status=OK":             {Procedure: rpc.Procedure{Program: 100005, Version: 3, Number: 5}, Reply: accepted(1)},
		"7.8.9 status=OK":                    {Procedure: rpc.Procedure{Program: 7, Version: 8, Number: 9}, Reply: accepted(1)},
		"NFS4.COMPOUND ops=33,... status=OK": {Procedure: compound, Args: words(0, 2, 2, 33, 0, 10), Reply: accepted(0)},
		"NFS4.COMPOUND ops=WRITE,GETFH status=OK bytes=4": {
			Procedure: compound, Args: slices.Concat(write, words(10)), PayloadLen: 4, Reply: accepted(0),
		},
		"NFS4.COMPOUND ops=WRITE,GETFH status=NFS4ERR_ACCESS at=WRITE": {
			Procedure: compound, Args: slices.Concat(write, []byte("data"), words(10)), Reply: accepted(13, 0, 1),
		},
		"CB.COMPOUND callback=true ops=CB_SEQUENCE,CB_GETATTR status=NFS4ERR_DELAY at=CB_GETATTR": {
			Procedure: callback, Callback: true, Args: slices.Concat(words(0, 2, 0, 2), sequence, words(3)), Reply: accepted(10008, 0, 2),
		},
	} {
		assert.Equal(t, "proc="+want, string(AppendSummary(nil, &trace)))
	}
	for status, want := range map[nfs4.Status]string{
		nfs4.ErrGrace: "GRACE", nfs4.ErrBadSession: "BADSESSION", nfs4.ErrDelegRevoked: "DELEG_REVOKED",
		nfs4.ErrXattrTooBig: "XATTR2BIG", nfs4.ErrXattrTooBig + 1: "10097", 19: "19", 10002: "10002",
	} {
		assert.Equal(t, "NFS4ERR_"+want, statusName(nfs4Prefix, uint32(status)))
	}
}

func TestAnyInputMakesOneLineOfPrintableText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	noise := func() (w []uint32) {
		for range random.IntN(40) {
			w = append(w, random.Uint32N([]uint32{1, 3, 80, 1<<32 - 1}[random.IntN(4)]))
		}
		return w
	}
	for range 2000 {
		text := string(words(noise()...)) + "\n\x1b[2J\u202e"
		line := string(Append(nil, &rpc.Trace{
			Procedure: []rpc.Procedure{read3, compound, callback, mnt}[random.IntN(4)],
			Args:      words(append([]uint32{0, 2}, noise()...)...), Reply: accepted(noise()...),
			Lost: errors.New(text), Device: text, Path: rpc.Path{Server: text},
		}))
		require.Equal(t, len(line)-1, strings.IndexFunc(line, func(r rune) bool { return r < ' ' || r > '~' }), line)
	}
}

// A disk takes as many bytes as it has room for.
type disk struct {
	held []byte
	room int
}

func (d *disk) Write(p []byte) (n int, err error) {
	if n = min(len(p), d.room); n < len(p) {
		err = syscall.ENOSPC
	}
	d.held, d.room = append(d.held, p[:n]...), d.room-n
	return n, err
}

func TestFullDiskIsReportedOnceAndLeavesAMark(t *testing.T) {
	var log bytes.Buffer
	trace := &rpc.Trace{Procedure: read3}
	line := string(Append(nil, trace))
	d := &disk{room: len(line) + 10}
	w := New(d, slog.New(slog.NewTextHandler(&log, nil)))
	for i := range 6 {
		if i == 4 {
			d.room = 1 << 20
		}
		w.Trace(t.Context(), trace)
	}
	assert.Equal(t, line+line[:10]+"\n# 3 line(s) could not be written\n"+line+line, string(d.held))
	assert.Equal(t, 1, strings.Count(log.String(), "no space left"))
}
