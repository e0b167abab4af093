//go:build guest

package adapters

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

var losses = flag.Uint64("losses", 30, "how many connections the storm of cancellations must cost")

func TestServerInvalidatesWindows(t *testing.T) {
	client, dir := mount(t, lab.RoCE, "reminv")
	data := fixture.Data(0, 4096)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "file"), data, 0o644))
	file, err := client.Open(t.Context(), "file")
	require.NoError(t, err)
	defer file.Close()

	const reads = 600 // The window's keys come round twice.
	before, got := statsOf(client), make([]byte, len(data))
	for range reads {
		clear(got)
		_, err := client.Handles().Read(t.Context(), file.Handle(), got, 0)
		require.NoError(t, err)
		require.True(t, bytes.Equal(data, got))
	}
	after := statsOf(client)
	assert.EqualValues(t, reads, after.RemoteInvalidations-before.RemoteInvalidations)
	assert.Equal(t, before.LocalInvalidations, after.LocalInvalidations)
	assert.Zero(t, after.Reconnects)
}

// A storm reads and rewrites one file, and cancels calls at about the time of their replies.
type storm struct {
	client    *nfs.Client
	file      nfs.Handle
	data      []byte
	cancelled atomic.Int64
}

func TestStormOfCancellationsWithRemoteInvalidation(t *testing.T) {
	client, dir := mount(t, lab.RoCE, "reminv")
	s := storm{client: client, data: fixture.Data(0, fixture.MiB)}
	path := filepath.Join(dir, "file")
	require.NoError(t, os.WriteFile(path, s.data, 0o644))
	file, err := client.Open(t.Context(), "file")
	require.NoError(t, err)
	defer file.Close()
	s.file = file.Handle()

	ctx, cancel := context.WithTimeout(t.Context(), waitLimit+time.Duration(*losses)*time.Second)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for seed := range uint64(12) {
		group.Go(func() error { return s.work(ctx, rand.New(rand.NewPCG(seed, 0))) })
	}
	require.NoError(t, group.Wait())

	stats := statsOf(client)
	t.Logf("%d calls cancelled, %d connections lost, %d remote invalidations", s.cancelled.Load(), stats.Reconnects, stats.RemoteInvalidations)
	assert.Positive(t, s.cancelled.Load())
	assert.Positive(t, stats.RemoteInvalidations)
	got, err := client.ReadFile(t.Context(), "file")
	require.NoError(t, err)
	assert.True(t, bytes.Equal(s.data, got), "a cancelled WRITE took bytes from its buffer after it had returned")
}

// work uses two buffers in turn, which the server reaches directly. Each is overwritten as its call returns, and must
// be unchanged after the other's call.
func (s *storm) work(ctx context.Context, random *rand.Rand) error {
	lender, mine := s.client.Transport().(rpc.Lender), bytes.Repeat([]byte("mine"), len(s.data)/4)
	var buffers [2][]byte
	for i := range buffers {
		if buffers[i] = lender.Lend(len(s.data)); buffers[i] == nil {
			return errors.New("the transport lends no buffer")
		}
		defer lender.Reclaim(buffers[i])
		copy(buffers[i], mine)
	}
	for turn := 0; statsOf(s.client).Reconnects < *losses; turn++ {
		buffer := buffers[turn%2][:4096<<random.IntN(9)]
		if !bytes.Equal(buffers[turn%2], mine) {
			return errors.New("the server wrote to a buffer after its call had returned")
		}
		if err := s.call(ctx, buffer, random); err != nil {
			return err
		}
		copy(buffer, mine)
	}
	return nil
}

func (s *storm) call(ctx context.Context, buffer []byte, random *rand.Rand) (err error) {
	brief, cancel := context.WithTimeout(ctx, time.Millisecond<<random.IntN(10))
	defer cancel()
	want := s.data[:len(buffer)]
	if random.IntN(2) == 0 {
		copy(buffer, want)
		_, err = s.client.Handles().Write(brief, s.file, buffer, 0, false)
	} else {
		_, err = s.client.Handles().Read(brief, s.file, buffer, 0)
	}
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("the storm was cut short: %w", ctx.Err())
	case errors.Is(err, context.DeadlineExceeded):
		s.cancelled.Add(1)
		return nil
	case err == nil && !bytes.Equal(buffer, want):
		return errors.New("a READ returned the wrong bytes")
	}
	return err
}
