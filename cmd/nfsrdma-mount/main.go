// Nfsrdma-mount is an NFS/RDMA client and test server. Run "nfsrdma-mount help" for its commands.
package main

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"
)

// gracePeriod is how long cleaning up may take after a signal. It needs a limit because a write to a stalled pipe would
// never end.
const gracePeriod = 10 * time.Second

// duplicatePeriod is how long the same signal still counts as the first. timeout(1) sends its signal twice: to the
// command, and then to its process group.
const duplicatePeriod = 200 * time.Millisecond

// holdsData is set once a mount may have accepted writes. The grace period then does not apply, so that the mount has
// as long as it needs to flush them.
var holdsData atomic.Bool

func main() {
	// With SIGPIPE ignored, a write to a closed pipe fails, and the command can clean up before it exits.
	signal.Ignore(syscall.SIGPIPE)
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		// A signal that the caller ignores, as nohup does SIGHUP, stays ignored.
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	go cancelOnSignal(signals, cancel)
	status := run(ctx, arguments(os.Args), os.Stdout, os.Stderr)
	if status == signalError(syscall.SIGINT).status() {
		exitBySignal(syscall.SIGINT)
	}
	os.Exit(status)
}

// cancelOnSignal cancels the command at the first signal, and kills the process at the second or after the grace
// period.
func cancelOnSignal(signals <-chan os.Signal, cancel context.CancelCauseFunc) {
	number, _ := (<-signals).(syscall.Signal)
	cancel(signalError(number))
	var limit <-chan time.Time
	if !holdsData.Load() {
		limit = time.After(gracePeriod)
	}
	awaitSecondSignal(signals, number, limit)
	exitBySignal(number)
}

// awaitSecondSignal returns at another signal than first or a later one of its kind, or at limit.
func awaitSecondSignal(signals <-chan os.Signal, first os.Signal, limit <-chan time.Time) {
	for began := time.Now(); ; {
		select {
		case s := <-signals:
			if s != first || time.Since(began) >= duplicatePeriod {
				return
			}
		case <-limit:
			return
		}
	}
}

// exitBySignal ends the process by a signal, since a shell stops its loop only for a child that the interrupt killed.
func exitBySignal(s syscall.Signal) {
	signal.Reset(s)
	_ = syscall.Kill(os.Getpid(), s)
	// The signal may be delivered to another thread, which needs time to act on it.
	time.Sleep(time.Second)
	os.Exit(signalError(s).status())
}

// A signalError is the signal that stopped the command.
type signalError syscall.Signal

func (s signalError) Error() string { return syscall.Signal(s).String() }

// status is the exit status that a shell reports for the signal.
func (s signalError) status() int { return 128 + int(s) }
