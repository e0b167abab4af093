package fileops

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"
	"sync"
	"syscall"

	"github.com/prometheus/procfs"
)

// A process names a running copy, in such a way that a later one can tell whether it has ended.
type process struct {
	// scope is equal for processes that see the same process IDs and start times: those of one boot and one container.
	scope string
	pid   int
	// started tells the process from a later one with its ID. It counts clock ticks since the boot.
	started uint64
}

// self is this process. Without a /proc of its own it has a scope that no other shares.
var self = sync.OnceValue(func() process {
	p, scope := process{pid: os.Getpid()}, rand.Text()
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	pids, pidsErr := os.Readlink("/proc/self/ns/pid")
	clock, _ := os.Readlink("/proc/self/ns/time") // A kernel may lack time namespaces.
	if own, err := procfs.Self(); errors.Join(err, bootErr, pidsErr) == nil && own.PID == p.pid {
		if stat, err := own.Stat(); err == nil {
			scope, p.started = string(boot)+pids+clock, stat.Starttime
		}
	}
	sum := sha256.Sum256([]byte(scope))
	p.scope = hex.EncodeToString(sum[:8])
	return p
})

// hasEnded is for a process in the scope of this one. It is false in case of doubt.
func (p process) hasEnded() bool {
	if p == self() {
		return false
	}
	if proc, err := procfs.NewProc(p.pid); err == nil {
		if stat, err := proc.Stat(); err == nil {
			return stat.Starttime != p.started || stat.State == "Z"
		}
	}
	return errors.Is(syscall.Kill(p.pid, 0), syscall.ESRCH) // /proc can be set to hide other users' processes.
}
