package nfsrdma

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func isOpen(t *testing.T, name string) bool {
	t.Helper()
	file, err := os.Stat(name)
	require.NoError(t, err)
	descriptors, err := filepath.Glob("/dev/fd/*")
	require.NoError(t, err)
	for _, descriptor := range descriptors {
		if open, err := os.Stat(descriptor); err == nil && os.SameFile(open, file) {
			return true
		}
	}
	return false
}

func TestTraceFileIsOpenForAsLongAsItsClient(t *testing.T) {
	for options, want := range map[string]string{"vers=3": "PORTMAP.GETPORT", "vers=4": "DESTROY_SESSION", "tcp": "MOUNT.UMNT"} {
		t.Run(options, func(t *testing.T) {
			s, name := newSite(t), filepath.Join(t.TempDir(), "trace")
			s.addPortmap(nil)
			client := s.mustMount("server:/export", options+",trace="+name)
			assert.True(t, isOpen(t, name))
			require.NoError(t, client.Close())
			assert.False(t, isOpen(t, name))
			trace, err := os.ReadFile(name)
			require.NoError(t, err)
			assert.Contains(t, string(trace), want)

			m := mounter{env: s.env, descend: true}
			require.NoError(t, m.options.Apply(options+",trace="+name))
			_, _, err = m.mount(t.Context(), "server:/export/missing")
			require.Error(t, err)
			assert.False(t, isOpen(t, name))
		})
	}
}

func TestDialTracesToTheFileAndTheHook(t *testing.T) {
	for _, proto := range []Proto{RDMA, TCP} {
		s, name := newSite(t), filepath.Join(t.TempDir(), "trace")
		var calls atomic.Int32
		o := Options{Proto: proto, TraceFile: name, Trace: func(context.Context, *rpc.Trace) { calls.Add(1) }}
		transport, err := s.env.dial(t.Context(), "127.0.0.1", rpc.Procedure{Program: nfs3.Program, Version: nfs3.Version}, &o)
		require.NoError(t, err)
		_, counted := StatsOf(transport)
		assert.Equal(t, proto == RDMA, counted)
		assert.Implements(t, (*rpc.ActivityReporter)(nil), transport)
		require.NoError(t, transport.Close())
		assert.False(t, isOpen(t, name))
		trace, err := os.ReadFile(name)
		require.NoError(t, err)
		assert.Equal(t, 1, strings.Count(string(trace), "proc=NFS3.NULL status=OK"))
		assert.EqualValues(t, 1, calls.Load())
	}
}
