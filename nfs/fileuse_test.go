package nfs_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/harness"
)

func errorOf[T any](_ T, err error) error { return err }

var fileMethods = map[string]func(*nfs.File) error{
	"Read":     func(f *nfs.File) error { return errorOf(f.Read(make([]byte, 1))) },
	"ReadAt":   func(f *nfs.File) error { return errorOf(f.ReadAt(make([]byte, 1), 0)) },
	"WriteTo":  func(f *nfs.File) error { return errorOf(f.WriteTo(io.Discard)) },
	"Write":    func(f *nfs.File) error { return errorOf(f.Write([]byte("x"))) },
	"WriteAt":  func(f *nfs.File) error { return errorOf(f.WriteAt([]byte("x"), 0)) },
	"ReadFrom": func(f *nfs.File) error { return errorOf(f.ReadFrom(strings.NewReader("x"))) },
	"Seek":     func(f *nfs.File) error { return errorOf(f.Seek(0, io.SeekEnd)) },
	"Stat":     func(f *nfs.File) error { return errorOf(f.Stat()) },
	"Truncate": func(f *nfs.File) error { return f.Truncate(9) },
	"Chmod":    func(f *nfs.File) error { return f.Chmod(0o600) },
}

// The clock is real, since a method that waits for a mutex would stop that of synctest.
func TestEveryMethodKeepsItsDeadlineBehindAStalledOne(t *testing.T) {
	for stalledName, stalled := range fileMethods {
		t.Run("behind "+stalledName, func(t *testing.T) {
			h := harness.New(t, harness.Config{Parallel: true})
			require.NoError(t, h.Client().WriteFile(t.Context(), "f", []byte("text"), 0o644))
			f, err := h.Client().OpenFile(t.Context(), "f", os.O_RDWR|os.O_SYNC, 0)
			require.NoError(t, err)
			release, done := make(chan struct{}), make(chan error, 1)
			rule := h.Inject(harness.HoldCall(release), harness.Trigger{Times: harness.Always})
			go func() { done <- stalled(f) }()
			require.True(t, rule.Await(1))

			try := func(name string, method func(*nfs.File) error) {
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Millisecond)
				defer cancel()
				returned := make(chan error, 1)
				go func() { returned <- method(f.WithContext(ctx)) }()
				select {
				case err := <-returned:
					assert.True(t, err == nil || errors.Is(err, context.DeadlineExceeded), "%s: %v", name, err)
				case <-time.After(10 * time.Second):
					t.Errorf("%s ignored its context", name)
				}
			}
			for name, method := range fileMethods {
				if !t.Failed() {
					try(name, method)
				}
			}
			try("Sync", (*nfs.File).Sync)
			try("Close", (*nfs.File).Close)
			close(release)
			if err := <-done; !errors.Is(err, fs.ErrClosed) { // A copy finds the file closed at its next step.
				assert.NoError(t, err)
			}
			assert.NoError(t, errorOf(h.Client().Stat(t.Context(), "f")))
		})
	}
}

func TestCloseCoversAWriteThatIsUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := harness.New(t, harness.Config{Parallel: true})
		f, err := h.Client().OpenFile(t.Context(), "f", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		require.NoError(t, err)
		h.Inject(harness.DelayReply(time.Second), harness.Trigger{Procedure: "GETATTR"})
		go func() { assert.NoError(t, errorOf(f.WriteString("late"))) }()
		synctest.Wait()
		require.NoError(t, f.Close())
		assert.Equal(t, "late", storedText(t, h, f))
	})
}

// storedText returns what the server holds of f after a power cut, without flushing.
func storedText(t *testing.T, h *harness.Harness, f *nfs.File) string {
	h.Server.Reboot()
	buf := make([]byte, 100)
	result, err := h.Client().Handles().Read(t.Context(), f.Handle(), buf, 0)
	require.NoError(t, err)
	return string(buf[:result.N])
}

func TestBytesFromASourceThatStaysOpenAreSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := harness.New(t, harness.Config{Parallel: true})
		f, err := h.Client().Create(t.Context(), "f")
		require.NoError(t, err)
		source, pipe := io.Pipe()
		done := make(chan error)
		go func() { done <- errorOf(io.Copy(f, source)) }()
		send := func(text string) {
			require.NoError(t, errorOf(io.WriteString(pipe, text)))
			synctest.Wait()
		}

		send("one ")
		require.NoError(t, errorOf(f.WriteString("between ")), "this must keep out of the source's buffer")
		send("two ")
		require.NoError(t, f.Sync())
		assert.Equal(t, "one between two ", storedText(t, h, f), "after Sync")
		send("three")
		time.Sleep(time.Minute)
		assert.Equal(t, "one between two three", storedText(t, h, f), "after the timer")
		require.NoError(t, errors.Join(pipe.Close(), <-done, f.Close()))
	})
}
