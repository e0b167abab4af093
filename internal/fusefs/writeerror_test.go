//go:build fuse && linux

package fusefs

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/sim/server"
)

func fullAt64KiB(t *testing.T) *site {
	return mountOn(t, newHarness(t, server.Config{MaxBytes: 64 << 10}), cached())
}

func TestEachOpenReportsAFullDiskOnce(t *testing.T) {
	s := fullAt64KiB(t)
	write := func(f *os.File, size int) error {
		_, err := f.Write(make([]byte, size))
		return err
	}
	s.write("fill", string(make([]byte, 60<<10)))
	open := func() *os.File { return s.open("log", os.O_CREATE|os.O_WRONLY|os.O_APPEND) }
	first, second, idle, loser := open(), open(), open(), open()
	require.NoError(t, write(loser, 8<<10)) // It does not fit, even in a WRITE of its own.
	require.NoError(t, write(first, 32<<10))
	require.ErrorIs(t, first.Sync(), syscall.ENOSPC)
	require.NoError(t, os.Remove(s.path("fill")))
	s.awaitNames("log")

	assert.NoError(t, write(first, 3))
	assert.NoError(t, first.Sync())
	assert.NoError(t, write(second, 4))
	assert.ErrorIs(t, second.Sync(), syscall.ENOSPC)
	assert.NoError(t, second.Sync())
	assert.ErrorIs(t, loser.Close(), syscall.ENOSPC, "its own data was lost")
	for _, f := range []*os.File{first, second, idle} {
		assert.NoError(t, f.Close())
	}
	assert.Len(t, s.read("log"), 7, "the appends leave no hole for what was lost")
}

func TestCloseOfACopyDoesNotUseUpTheError(t *testing.T) {
	s := fullAt64KiB(t)
	f := s.open("f", os.O_CREATE|os.O_WRONLY)
	_, err := f.Write(make([]byte, 128<<10))
	require.NoError(t, err)
	for range 2 {
		duplicate, err := syscall.Dup(int(f.Fd()))
		require.NoError(t, err)
		assert.ErrorIs(t, syscall.Close(duplicate), syscall.ENOSPC)
	}
	assert.ErrorIs(t, f.Sync(), syscall.ENOSPC)
	assert.NoError(t, f.Close())
}

func TestLaterOpenIsNotBlamedForAFailure(t *testing.T) {
	s := fullAt64KiB(t)
	first := s.open("f", os.O_CREATE|os.O_WRONLY)
	_, err := first.Write(make([]byte, 128<<10))
	require.NoError(t, err)
	s.stat("f") // That sends the data, and tells nobody.
	second := s.open("f", os.O_WRONLY)
	_, err = second.WriteString("text")
	require.NoError(t, err)
	assert.ErrorIs(t, first.Close(), syscall.ENOSPC)
	assert.NoError(t, second.Close())
	assert.Equal(t, "text", s.read("f"))
}
