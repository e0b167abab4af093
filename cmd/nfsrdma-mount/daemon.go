package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma"
)

// A Go program cannot fork, so the mount goes to the background as a second run of the command:
//
//	caller <- startDaemon <- standard error:  messages, passed on until the daemon lets go of it
//	                      <- standard output: one byte once the mount is ready, or none and an exit status

// errReported is a failure whose message the daemon has printed.
var errReported = errors.New("already reported")

// startDaemon returns once a new process serves the mount, or has failed to.
func (a *app) startDaemon(ctx context.Context, r mountRequest) error {
	daemon, err := a.daemonCommand(r)
	if err != nil {
		return cannotStart(err)
	}
	ready, outErr := daemon.StdoutPipe()
	messages, errErr := daemon.StderrPipe()
	if err := errors.Join(outErr, errErr); err != nil {
		return cannotStart(err)
	}
	closeInheritedOnExec()
	if err := daemon.Start(); err != nil {
		return cannotStart(err)
	}
	stopForwarding := context.AfterFunc(ctx, func() { _ = daemon.Process.Signal(syscall.SIGTERM) })
	relay(a.stderr, messages)
	if n, _ := ready.Read(make([]byte, 1)); n == 1 && stopForwarding() {
		a.runsUntilStopped = true // A signal from now on must not make a mount that exists look like a failure.
		return daemon.Process.Release()
	}
	stopForwarding()
	// The error of Wait is ignored because ProcessState says more.
	_ = daemon.Wait()
	if status := daemon.ProcessState.ExitCode(); status > 0 {
		return statusError{errReported, status}
	}
	return fmt.Errorf("the mount's process ended before it was ready: %v", daemon.ProcessState)
}

func cannotStart(err error) error {
	return statusError{fmt.Errorf("cannot start the mount's process: %w", err), statusSystemError}
}

// relay copies from to to. If a write fails it still reads to the end, so that the daemon never blocks on its pipe.
func relay(to io.Writer, from io.Reader) {
	_, _ = io.Copy(to, from)
	_, _ = io.Copy(io.Discard, from)
}

func (a *app) daemonCommand(r mountRequest) (*exec.Cmd, error) {
	self, err := os.Executable()
	args := []string{"mount", "--detach"}
	if a.mountFlags.sloppy {
		args = append(args, "-s")
	}
	if a.mountFlags.verbose {
		args = append(args, "-v")
	}
	if len(a.optionTexts) > 0 {
		args = append(args, "-o", strings.Join(a.optionTexts, ","))
	}
	daemon := exec.Command(self, append(args, "--", r.operand, r.dir)...)
	// The daemon must not run under a name such as mount.nfsrdma, for which arguments would add a second "mount".
	daemon.Args[0] = program
	return daemon, err
}

// closeInheritedOnExec keeps the daemon from inheriting the descriptors that the caller left open, such as a pipe or a
// lock.
func closeInheritedOnExec() {
	for _, fd := range descriptors() {
		if fd > unix.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
}

// descriptors lists those that this process has open.
func descriptors() (fds []int) {
	open, _ := os.ReadDir("/proc/self/fd") // Without /proc, os.Executable has failed already.
	for _, entry := range open {
		if fd, err := strconv.Atoi(entry.Name()); err == nil {
			fds = append(fds, fd)
		}
	}
	return fds
}

// checkDaemonOutput refuses a trace or a log that goes to a descriptor, under any name. The daemon has none of its
// caller's: /dev/fd/3 is some other file, and /dev/stderr is a pipe to startDaemon, which waits until that is closed.
func checkDaemonOutput(o nfsrdma.Options) error {
	const format = "a mount in the background has no terminal to %s to; give %s= a file, or add --foreground"
	switch {
	case o.Trace != nil || isOwnDescriptor(o.TraceFile):
		return fmt.Errorf(format, "trace", "trace")
	case isOwnDescriptor(o.FUSE.LogFile):
		return fmt.Errorf(format, "log", "logfile")
	}
	return nil
}

// isOwnDescriptor reports whether name leads to something that this process has open, other than standard input.
func isOwnDescriptor(name string) bool {
	named, _ := os.Stat(name) // Opening the file reports what is wrong with it.
	return slices.ContainsFunc(descriptors(), func(fd int) bool {
		open, _ := os.Stat(fmt.Sprint("/proc/self/fd/", fd))
		return fd != unix.Stdin && os.SameFile(named, open)
	})
}

// detach tells startDaemon that the mount is ready, and lets go of the caller's session, directory and pipes.
// It must not come sooner: while autofs waits for a mount, only the caller's process group can reach the mount point.
func detach(log *mountLog) error {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	if _, err := syscall.Setsid(); err != nil {
		return fmt.Errorf("cannot start a session: %w", err)
	}
	if err := os.Chdir("/"); err != nil {
		return err
	}
	if _, err := os.Stdout.Write([]byte{'\n'}); err != nil {
		return fmt.Errorf("nobody waits for the mount: %w", err)
	}
	slog.SetDefault(log.Logger)       // For libraries that use package log.
	crashes := cmp.Or(log.file, null) // A panic is written to standard error.
	return errors.Join(unix.Dup2(int(null.Fd()), unix.Stdout), unix.Dup2(int(crashes.Fd()), unix.Stderr))
}
