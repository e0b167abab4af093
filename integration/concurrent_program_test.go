//go:build fuse && linux

package integration

import (
	"encoding/gob"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
)

// errKilled means that the test killed a program, whose last calls may take effect at any time, or never.
var errKilled = errors.New("the program was killed")

// A program is a child process that works on one mount. When it is killed, another takes its place.
type program struct {
	*cluster
	name     string
	mount    *fixture.MountPoint
	mountPID int
	uid      int
	random   *rand.Rand
	inCall   atomic.Bool

	// err is the first failure in the present call of together. After one the program makes no more calls.
	err error
	// kept is a descriptor that stays open between rounds, or 0.
	kept int

	cmd     *exec.Cmd
	output  *os.File
	calls   *gob.Encoder
	results *gob.Decoder

	mu     sync.Mutex
	pid    int // It is 0 while there is no process that is ready for signals.
	killed bool
}

func (p *program) start() error {
	output, childOutput, err := os.Pipe()
	if err != nil {
		return err
	}
	defer childOutput.Close()
	p.cmd, p.output, p.kept = exec.Command("/proc/self/exe"), output, 0
	p.cmd.Env = append(os.Environ(), fmt.Sprint(childUserVariable, "=", p.uid))
	p.cmd.Stdout, p.cmd.Stderr = childOutput, os.Stderr
	input, err := p.cmd.StdinPipe()
	if err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		return err
	}
	childOutput.Close()
	p.calls, p.results = gob.NewEncoder(input), gob.NewDecoder(output)
	err = p.results.Decode(new(childResult))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pid, p.killed = p.cmd.Process.Pid, false
	return err
}

// stop ends the process, and reports whether a fault had killed it.
func (p *program) stop() (killed bool) {
	p.mu.Lock()
	p.pid, killed = 0, p.killed
	p.mu.Unlock()
	_ = p.cmd.Process.Kill() // It may have ended already.
	_ = p.cmd.Wait()         // It always ends by a signal.
	p.output.Close()
	return killed
}

// signal reports whether it sent s. A signal with a handler must reach the thread that makes the calls.
func (p *program) signal(s syscall.Signal) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pid == 0 {
		return false
	}
	p.killed = p.killed || s == syscall.SIGKILL
	return unix.Tgkill(p.pid, p.pid, s) == nil
}

// try makes a call, and returns its errno in the result. EINTR fails the test, but the call is then made again as any
// program would make it, so that the model also shows what that does.
func (p *program) try(call childCall) (result childResult) {
	for p.err == nil {
		result = childResult{}
		p.inCall.Store(true)
		err := errors.Join(p.output.SetReadDeadline(time.Now().Add(concurrentHangLimit)),
			p.calls.Encode(call), p.results.Decode(&result))
		p.inCall.Store(false)
		if err != nil {
			p.err = p.replace(fmt.Errorf("%s: %s: %w", p.name, call.Op, err))
		}
		if result.Handled != 0 {
			p.events.add(handledSignal + signalNames[result.Handled])
		}
		if result.Errno != syscall.EINTR || call.Op == opClose {
			break
		}
		p.t.Errorf("%s: %s gave EINTR, although the program lives on", p.name, call.Op)
	}
	return result
}

// replace starts a new process in place of one that gave no result, and says why it gave none.
func (p *program) replace(cause error) error {
	if errors.Is(cause, os.ErrDeadlineExceeded) {
		_ = syscall.Kill(p.mountPID, syscall.SIGKILL) // Nothing else frees a process from a mount that has hung.
	}
	if p.stop() && !errors.Is(cause, os.ErrDeadlineExceeded) {
		p.events.add(killedProgram)
		cause = errKilled
	}
	if err := p.start(); err != nil {
		return err
	}
	return cause
}

// do makes a call that must succeed, and write all of its data.
func (p *program) do(call childCall) childResult {
	result := p.try(call)
	switch {
	case p.err != nil:
	case result.Errno != 0:
		p.err = fmt.Errorf("%s: %s %s: %w", p.name, call.Op, call.Path, result.Errno)
	case call.Data != nil && result.N != len(call.Data):
		p.err = fmt.Errorf("%s: %s took %d of %d bytes", p.name, call.Op, result.N, len(call.Data))
	}
	return result
}

func (p *program) open(name string, flags int, offset int64) (fd int) {
	return p.do(childCall{Op: opOpen, Path: p.mount.Path(name), Flags: flags, Offset: offset}).N
}

func (p *program) close(fd int) { p.do(childCall{Op: opClose, FD: fd}) }

// A team is the programs of one workload: first those on one mount, and then those on the other.
type team struct {
	*cluster
	members []*program
	random  *rand.Rand
	prefix  string
	names   int
	// offset is where the data of each file starts, after a hole.
	offset int64
}

func (c *cluster) newTeam(prefix string, offset int64) *team {
	t := &team{cluster: c, random: c.random(), prefix: prefix, offset: offset}
	for m, mount := range c.mounts {
		pid := mount.Stats().PID
		for i := range programsPerMount {
			p := &program{cluster: c, mount: mount, mountPID: pid, random: c.random()}
			p.name = fmt.Sprintf("%s program %d on mount %d", prefix, i, m)
			if c.allowOther {
				p.uid = 1000 + i
			}
			require.NoError(c.t, p.start())
			c.t.Cleanup(func() { p.stop() })
			t.members = append(t.members, p)
		}
	}
	c.programs = append(c.programs, t.members...)
	return t
}

// newName returns a name that no program has used.
func (t *team) newName() string {
	t.names++
	return fmt.Sprint(t.prefix, t.names)
}

// together runs work for all programs at once. It returns whether any was killed, and all other failures.
func together(programs []*program, work func(i int, p *program)) (killed bool, err error) {
	var running sync.WaitGroup
	for i, p := range programs {
		p.err = nil
		running.Go(func() { work(i, p) })
	}
	running.Wait()
	for _, p := range programs {
		if errors.Is(p.err, errKilled) {
			killed = true
		} else {
			err = errors.Join(err, p.err)
		}
	}
	return killed, err
}
