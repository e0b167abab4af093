//go:build guest

package differential

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/require"
)

// A user has a primary group with the same number as the user.
type user struct {
	name   string
	id     uint32
	groups []uint32
}

var (
	root  = user{name: "root"}
	alice = user{"alice", 1001, []uint32{2000}}
	bob   = user{"bob", 1002, []uint32{2000, 3000}}
	carol = user{name: "carol", id: 1003}
)

func (u user) credential() *syscall.Credential {
	return &syscall.Credential{Uid: u.id, Gid: u.id, Groups: u.groups}
}

// A worker is a child that takes steps, so that page faults, signals and hangs never reach the test's own threads.
type worker struct {
	uid            uint32
	child          *os.Process
	steps, results *os.File
	reader         *bufio.Reader
	ended          chan struct{}
}

// idleWorkers are kept for later scenarios, by user, because starting a program is slow in the guest.
var idleWorkers = map[uint32][]*worker{}

func (s *side) takeWorker(u user) *worker {
	if idle := idleWorkers[u.id]; len(idle) > 0 {
		idleWorkers[u.id] = idle[1:]
		return idle[0]
	}
	stdin, steps, err := os.Pipe()
	require.NoError(s.t, err)
	defer stdin.Close()
	results, stdout, err := os.Pipe()
	require.NoError(s.t, err)
	defer stdout.Close()

	cmd := exec.Command(os.Args[0], "-worker")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, os.Stderr
	cmd.Env = []string{"GODEBUG=asyncpreemptoff=1"} // A worker gets only the signals that a scenario sends.
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: u.credential()}
	require.NoError(s.t, cmd.Start())
	w := &worker{u.id, cmd.Process, steps, results, bufio.NewReader(results), make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Some scenarios kill their workers.
		close(w.ended)
	}()
	return w
}

// send ignores errors, since a worker that is gone makes the next receive fail.
func (w *worker) send(step string) { _, _ = w.steps.WriteString(step + "\n") }

func (w *worker) receive() (string, error) {
	if err := w.results.SetReadDeadline(time.Now().Add(hangLimit)); err != nil {
		return "", err
	}
	line, err := w.reader.ReadString('\n')
	return strings.TrimSuffix(line, "\n"), err
}

func (w *worker) stop() {
	_ = w.child.Kill() // It may have ended already.
	w.steps.Close()
	w.results.Close()
}

func stopIdleWorkers() {
	for _, idle := range idleWorkers {
		for _, w := range idle {
			w.stop()
		}
	}
}

// A process is a worker while it takes part in one side of a scenario.
type process struct {
	*worker
	side *side
	name string
	// onOurs is whether it works on a mount of ours.
	onOurs bool
	// pending is the step that was started and has not finished.
	pending string
}

func (s *side) spawn(u user, name, dir string) *process {
	p := &process{worker: s.takeWorker(u), side: s, name: name}
	s.processes = append(s.processes, p)
	p.send("cd " + dir)
	if result, err := p.receive(); result != "ok" {
		s.fail("%s cannot enter %s: %s, %v", name, dir, result, err)
	}
	return p
}

// releaseProcesses closes whatever the scenario has left open.
func (s *side) releaseProcesses() {
	for _, p := range s.processes {
		if p.pending == "" {
			p.send("reset")
			if result, _ := p.receive(); result == "ok" {
				idleWorkers[p.uid] = append(idleWorkers[p.uid], p.worker)
				continue
			}
		}
		p.stop()
	}
	s.processes = nil
}

// do takes steps that are separated by semicolons, and returns the result of the last. [calls] lists the steps.
func (p *process) do(format string, args ...any) (result string) {
	p.side.t.Helper()
	for step := range strings.SplitSeq(fmt.Sprintf(format, args...), "; ") {
		p.start(step)
		result = p.finish()
	}
	return result
}

// expect takes steps, of which the last must give want on the kernel's side.
func (p *process) expect(want, format string, args ...any) {
	p.side.t.Helper()
	p.side.prove(p.do(format, args...), want)
}

func (p *process) start(step string) {
	if version4() {
		require.NoError(p.side.t, allowDelegations(p.onOurs))
	}
	p.pending = step
	p.send(step)
}

func (p *process) finish() string {
	p.side.t.Helper()
	result, err := p.receive()
	if err != nil {
		p.side.fail("%s: %s -> no result: %v", p.name, p.pending, err)
	}
	step := p.name + ": " + p.pending
	p.pending = ""
	return p.side.record(step, result)
}
