// Package recall has the kernel's client write to files that a client of ours holds delegations for. It serves tests on
// the host and in the lab's guest alike.
package recall

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/nfs"
)

const (
	// lease is the lab's. A recall that is ignored keeps the writer waiting for at least that long.
	lease = 10 * time.Second
	// files is how many files a directory has to use up.
	files = 24
	// readers is how many READs of 1 MiB a busy client wants in flight. That is seconds of work for the lab's links.
	readers = 16
)

// A Scene is a directory of the guest's server, with a client of ours and the kernel's.
type Scene struct {
	// Shell runs a command in the guest.
	Shell func(t *testing.T, command string) string
	// Dir is the directory's path on the server, and Kernel where the kernel's client has it.
	Dir, Kernel string
	// Open and Stats are those of our client.
	Open  func(name string) (fs.File, error)
	Stats func() nfs.Stats

	used int
}

// UseLibrary makes client the scene's.
func (s *Scene) UseLibrary(ctx context.Context, client *nfs.Client) {
	s.Open, s.Stats = func(name string) (fs.File, error) { return client.Open(ctx, name) }, client.Stats
}

// Fill makes the scene's files.
func (s *Scene) Fill(t *testing.T) {
	s.Shell(t, fmt.Sprintf("cd %s && truncate -s %d large && for i in $(seq %d); do echo old >$i; done", s.Dir, readers*fixture.MiB, files))
}

// Operation returns the counts of an operation of version 4.
func Operation(t testing.TB, stats nfs.Stats, name string) nfs.ProcStats {
	t.Helper()
	for _, op := range stats.Operations {
		if op.Name == name {
			return op
		}
	}
	require.FailNow(t, "no such operation is counted", name)
	return nfs.ProcStats{}
}

func (s *Scene) read(t *testing.T, name string) string {
	t.Helper()
	f, err := s.Open(name)
	require.NoError(t, err)
	data, err := io.ReadAll(f)
	require.NoError(t, err)
	require.NoError(t, f.Close())
	return string(data)
}

func (s *Scene) listDelegation(name string) string {
	return lab.ListState("type: deleg.*" + path.Base(s.Dir) + "/" + name + `"`)
}

// Hold reads a file, and returns its name once the server lists a delegation for it. It may need several, because the
// server's filter of recently recalled files also catches some others, and a new connection starts with no backchannel.
func (s *Scene) Hold(t *testing.T) string {
	t.Helper()
	for s.used < files {
		s.used++
		name := fmt.Sprint(s.used)
		require.Equal(t, "old\n", s.read(t, name))
		if s.Shell(t, s.listDelegation(name)) != "" {
			return name
		}
		time.Sleep(100 * time.Millisecond)
	}
	require.FailNow(t, "the server gives no delegation")
	return ""
}

// write has the kernel's client write to a file, after the command first, and returns how long that took. Our next open
// must see the new data, which has the length of the old.
func (s *Scene) write(t *testing.T, name, first string) time.Duration {
	t.Helper()
	out := s.Shell(t, fmt.Sprintf(`set -e; %s
		read start _ </proc/uptime; echo new >%s/%s; read end _ </proc/uptime; echo $start $end; %s`,
		first, s.Kernel, name, s.listDelegation(name)))
	assert.Equal(t, "new\n", s.read(t, name))

	times, left, _ := strings.Cut(out, "\n")
	assert.Empty(t, left)
	var start, end float64
	_, err := fmt.Sscan(times, &start, &end)
	require.NoError(t, err, out)
	t.Logf("the kernel's client waited %.2f s", end-start)
	return time.Duration((end - start) * float64(time.Second))
}

// Write has the kernel's client write to a file whose delegation our client must give up unasked.
func (s *Scene) Write(t *testing.T, name string) {
	t.Helper()
	assert.Less(t, s.write(t, name, ""), lease)
}

// Recall has the kernel's client write to a file that is delegated until then, and returns how long that took. The server
// must accept a DELEGRETURN, which it would not after a revocation. It refuses those that answer a repeated recall.
func (s *Scene) Recall(t *testing.T, name string) time.Duration {
	t.Helper()
	accepted := func() uint64 {
		op := Operation(t, s.Stats(), "DELEGRETURN")
		return op.Calls - op.Errors
	}
	before := accepted()
	waited := s.write(t, name, fmt.Sprintf(`test -n "$(%s)" || { echo the delegation has gone; exit 1; }`, s.listDelegation(name)))
	for end := time.Now().Add(time.Minute); accepted() <= before; time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(end), "no DELEGRETURN was accepted")
	}
	return waited
}

// Idle recalls a delegation of a closed file, and one of a file that was opened under it and is still open.
func (s *Scene) Idle(t *testing.T) {
	assert.Less(t, s.Recall(t, s.Hold(t)), lease)

	name := s.Hold(t)
	f, err := s.Open(name)
	require.NoError(t, err)
	defer f.Close()
	s.Recall(t, name)
	s.Shell(t, "rm "+path.Join(s.Dir, name)) // Only an open that the server knows of keeps the file now.
	data, err := io.ReadAll(f)
	require.NoError(t, err)
	assert.Equal(t, "new\n", string(data))
}

// Busy recalls a delegation while the connection is full of READs. The recall waits at the server behind their data,
// for as long as the machine takes to move that. The scene's client must be the library's.
func (s *Scene) Busy(t *testing.T) {
	name := s.Hold(t)
	large, err := s.Open("large")
	require.NoError(t, err)
	defer large.Close()

	var reading sync.WaitGroup
	var stop atomic.Bool
	var reads atomic.Int64
	defer reading.Wait()
	defer stop.Store(true)
	for i := range int64(readers) {
		reading.Go(func() {
			for buffer := make([]byte, fixture.MiB); !stop.Load(); reads.Add(1) {
				if n, err := large.(io.ReaderAt).ReadAt(buffer, i*fixture.MiB); !assert.Equal(t, len(buffer), n, err) {
					return
				}
			}
		})
	}
	require.Eventually(t, func() bool { return reads.Load() > 0 }, time.Minute, time.Millisecond)
	start, before := time.Now(), reads.Load()
	s.Recall(t, name)
	t.Logf("meanwhile the link carried %.1f MiB/s", float64(reads.Load()-before)/time.Since(start).Seconds())
}

// Reconnected writes to a file that was delegated before reconnect, and recalls one that is delegated after it.
func (s *Scene) Reconnected(t *testing.T, reconnect func()) {
	name := s.Hold(t)
	reconnect()
	s.Write(t, name)
	assert.Less(t, s.Recall(t, s.Hold(t)), lease)
}
