//go:build interop && linux

package interop

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/integration/internal/locker"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
)

// counterText has a fixed length, so that a new count never shows in the file's size.
func counterText(n int) string { return fmt.Sprintf("%08d", n) }

// lockAndAdd adds one to a counter, and leaves it locked. It does not sync: that is the unlock's job.
func lockAndAdd(f lockable) error {
	if err := f.Lock(exclusive); err != nil {
		return err
	}
	text := []byte(counterText(0))
	if n, err := f.ReadAt(text, 0); n < len(text) {
		return err
	}
	n, err := strconv.Atoi(string(text))
	if err == nil {
		_, err = f.WriteAt([]byte(counterText(n+1)), 0)
	}
	return err
}

// The kernel's client dies with the guest, and nobody could say whether an add of its that was under way counts. So the
// cut comes while one of our mounts is in the middle of an add, and the other adders of ours wait for the lock.
func TestCounterUnderALockIsExactThroughAPowerCut(t *testing.T) {
	const each = 10
	linux := lab.Open(t)
	dir, program := linux.TempDir(lab.Disk), buildLocker(t, linux)
	linux.Run(fmt.Sprintf("printf %s >%s/counter; sync; touch /tmp/before-the-cut", counterText(0), dir))
	linux.AwaitGraceEnd()
	onMount := func(mode reg.Mode, kind locker.Kind) lockable {
		m := mountLinux(t, linux, dir, setup{nfs.Version42, mode})
		return openIn(t, program.onHost(t), m.Path("counter"), kind)
	}
	onKernel := func() lockable {
		point := linux.MountByKernel(dir)
		return openIn(t, program.inGuest(t, linux), point+"/counter", locker.Fcntl)
	}
	holder, waiter := onMount(reg.FRMR, locker.Fcntl), onMount(reg.Register, locker.OFD)
	library := openInLibrary(t, fixture.Mount(t, linux.Source(dir), setup{nfs.Version41, reg.FRMR}.options()), "counter")

	var adding sync.WaitGroup
	sum := 0
	start := func(adders ...lockable) {
		for _, f := range adders {
			sum += each
			adding.Go(func() {
				for range each {
					if !assert.NoError(t, errors.Join(lockAndAdd(f), f.Unlock(0, 0))) {
						return
					}
				}
			})
		}
	}
	start(holder, waiter, library, onKernel())
	adding.Wait()

	require.NoError(t, lockAndAdd(holder))
	sum++
	start(waiter, library)
	defer adding.Wait()
	linux.Crash()
	linux.Run("test ! -e /tmp/before-the-cut")
	kernel := onKernel() // Its open waits out the grace period.
	assert.ErrorIs(t, kernel.TryLock(exclusive), syscall.EAGAIN, "the lock was not reclaimed")
	assert.NoError(t, holder.Unlock(0, 0))
	start(holder, kernel)
	adding.Wait()
	assert.Equal(t, counterText(sum), linux.Run("cat "+dir+"/counter"))
}
