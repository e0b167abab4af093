package check

import (
	"context"
	"io/fs"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

func TestCorrectServerPassesEverything(t *testing.T) {
	for name, config := range map[string]server.Config{
		"usual": {}, "smallest": {Inline: 1024, Credits: 1, Slots: 1, MaxPayload: 64 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			got := newRig(t, fault{config: config}).having()
			assert.Len(t, got, 1, "%v", got)
			for _, c := range checks {
				assert.Contains(t, got[OK], c.name)
			}
		})
	}
}

func TestTCPSkipsOnlyWhatIsRDMA(t *testing.T) {
	r := newRig(t, fault{})
	r.options.Proto, r.options.Port = nfsrdma.TCP, r.options.MountPort
	got := r.having()
	assert.Len(t, got, 1, "%v", got)
	assert.Contains(t, got[OK], "CB_RECALL, DELEGRETURN")
	assert.NotContains(t, got[OK], writeChunk)
}

func TestWhatIsOptionalIsNotOfferedAndNotWrong(t *testing.T) {
	r := newRig(t, fault{config: server.Config{Versions: server.Version42, Personality: server.Ganesha, Unsupported: []string{"COPY"}}})
	r.options.MemReg = reg.FRMR
	got := r.having()
	assert.Equal(t, []string{"position-zero and Read chunk together"}, got[Wrong], "this personality ignores positions")
	assert.Empty(t, got[NotTried])
	assert.Equal(t, []string{
		"mount", "mount", "CB_RECALL, DELEGRETURN", "COPY", "private data", invalidation, "remote invalidation is announced",
	}, got[NotOffered])
}

func TestWrittenPadIsWrong(t *testing.T) {
	r := newRig(t, on(func(x *exchange) bool { return x.name == "READ" && x.writeChunk().Length() == 1+8 }, func(x *exchange) {
		pad := x.writeChunk()[0]
		pad.Offset++
		x.Write(pad, make([]byte, 3))
	}))
	r.options.Version = nfs.Version3
	assert.Equal(t, []string{oddWrite, oddWrite}, r.having()[Wrong])
}

func TestFullDiskIsNotWrong(t *testing.T) {
	r := newRig(t, on(calls("ALLOCATE"), failWith(nfs4.ErrNoSpc)))
	r.options.Version, r.options.MemReg = nfs.Version42, reg.Register
	got := r.having()
	assert.Empty(t, got[Wrong])
	assert.Equal(t, []string{"ALLOCATE"}, got[NotTried])
}

func TestAWrongStatusIsNamed(t *testing.T) {
	r := newRig(t, faults3["LOOKUP"])
	r.options.Version, r.options.MemReg = nfs.Version3, reg.Register
	results, err := r.run(t.Context())
	require.NoError(t, err)
	i := slices.IndexFunc(results, func(r Result) bool { return r.Verdict == Wrong })
	require.NotEqual(t, -1, i)
	assert.Contains(t, results[i].Detail, "the status is STALE in place of NOENT")
}

func TestUnansweredCallEndsOnlyItsCheck(t *testing.T) {
	t.Parallel()
	r := newRig(t, on(calls("SEEK"), func(x *exchange) { x.reply = nil }))
	r.options.Version, r.options.MemReg, r.options.Timeout = nfs.Version42, reg.Register, 5*time.Second
	got := r.having()
	assert.Equal(t, []string{"SEEK"}, got[Wrong])
	assert.Empty(t, got[NotTried])
}

func TestInterruptLeavesNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r := newRig(t, on(calls("LOCKT"), func(x *exchange) {
		x.reply = nil
		cancel()
	}))
	results, err := r.run(ctx)
	require.ErrorIs(t, err, context.Canceled)
	require.NotEmpty(t, results)
	for _, result := range results {
		assert.Equal(t, OK, result.Verdict, result.Check)
	}
}

func TestDirectoryThatCannotBeWrittenIsAnError(t *testing.T) {
	r := newRig(t, fault{})
	r.options.ReadOnly = true
	_, err := r.run(t.Context())
	require.ErrorIs(t, err, syscall.EROFS)

	require.NoError(t, r.side.Mkdir(t.Context(), "closed", 0o555))
	r.options.ReadOnly, r.options.UID = false, new(uint32(12345))
	_, err = Run(t.Context(), source+"/closed", r.options)
	require.ErrorIs(t, err, fs.ErrPermission)
	assert.ErrorContains(t, err, "cannot make a directory to work in")
}

func TestEveryKindOfDeviceWorks(t *testing.T) {
	for _, profile := range []hca.Profile{hca.FRMROnly(), hca.RegisterOnly(), hca.MLX5()} {
		r := newRig(t, fault{})
		device := hca.New(hca.Config{Profile: profile})
		r.options.Device, r.options.Version = device, nfs.Version3
		results, err := Run(t.Context(), source, r.options)
		require.NoError(t, err)
		require.NoError(t, device.Close())
		for _, result := range results {
			_, lacking := reg.Choose(result.Mode, device.Attributes())
			if lacking != nil || result.Verdict != OK && result.Rule == "RFC 8797 §4.1" {
				assert.Equal(t, NotTried, result.Verdict, result)
			} else {
				assert.Equal(t, OK, result.Verdict, result)
			}
		}
	}
}
