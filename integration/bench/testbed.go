package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/nfsrdma/nfsrdma/integration/internal/relay"
	"github.com/nfsrdma/nfsrdma/internal/workload"
)

// peerFile is the file that the peers work on. The command makes its own.
const peerFile = "peers"

func source() string { return *address + ":/export" }

// A testbed is the one server process that every contender on the host uses, and the programs that they run.
type testbed struct {
	dir, tmpfs, mountPoint       string
	command, libnfsProgram       string
	rdmaPort, tcpPort, mountPort string
	guestDir                     string // It holds the command, the GNU tools and the tree, once they are in the guest.
	cleanups                     []func()

	// These lead to the server over modelled links: to rdmaPort with a delay, and to each port with a rate limit.
	delayedPort, limitedRDMAPort, limitedTCPPort string
}

// newTestbed returns a testbed that must be closed even after an error.
func newTestbed(ctx context.Context) (t *testbed, err error) {
	t = new(testbed)
	if t.dir, err = os.MkdirTemp("", "nfsrdma-bench"); err != nil {
		return t, err
	}
	t.atClose(func() { _ = os.RemoveAll(t.dir) })
	if t.tmpfs, err = os.MkdirTemp("/dev/shm", "nfsrdma-bench"); err != nil {
		return t, err
	}
	t.atClose(func() { _ = os.RemoveAll(t.tmpfs) })
	t.mountPoint = filepath.Join(t.dir, "mount")
	if err = os.Mkdir(t.mountPoint, 0o755); err != nil {
		return t, err
	}
	t.command, t.libnfsProgram = filepath.Join(t.dir, "nfsrdma-mount"), filepath.Join(t.dir, "libnfs")
	if _, err = output(ctx, "go", "build", "-o", t.command, "./cmd/nfsrdma-mount"); err != nil {
		return t, err
	}
	if _, err = output(ctx, "gcc", "-O2", "-o", t.libnfsProgram, "integration/bench/libnfs/main.c", "-lnfs"); err != nil {
		return t, err
	}
	if err = t.serve(); err != nil {
		return t, err
	}
	fill := exec.CommandContext(ctx, t.command, "cp", "/dev/stdin", source()+"/"+peerFile, "-o", t.options(""))
	fill.Stdin, fill.Stderr = workload.Source(fileSize), os.Stderr
	return t, fill.Run()
}

func (t *testbed) atClose(cleanup func()) { t.cleanups = append(t.cleanups, cleanup) }

func (t *testbed) close() {
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
}

func (t *testbed) serve() error {
	lines, stop, err := background(3, t.command, "serve", "--address", *address,
		"--port", "0", "--tcp-port", "0", "--mount-port", "0", "--size", "6G")
	if err != nil {
		return err
	}
	t.atClose(stop)
	port := regexp.MustCompile(`\d+$`)
	t.rdmaPort, t.tcpPort, t.mountPort = port.FindString(lines[0]), port.FindString(lines[1]), port.FindString(lines[2])
	if t.delayedPort, err = t.startLinks(1, t.rdmaPort, relay.Config{Delay: replyDelay}); err != nil {
		return err
	}
	if t.limitedRDMAPort, err = t.startLinks(linkCount, t.rdmaPort, relay.Config{Rate: linkRate}); err != nil {
		return err
	}
	t.limitedTCPPort, err = t.startLinks(linkCount, t.tcpPort, relay.Config{Rate: linkRate})
	return err
}

func (t *testbed) options(more string) string {
	port := t.rdmaPort
	if strings.Contains(more, "proto=tcp") {
		port = t.tcpPort
	}
	return "port=" + port + ",mountport=" + t.mountPort + "," + more
}

// delayedOptions returns the options that reach the server over the link with a delay.
func (t *testbed) delayedOptions() string {
	return "port=" + t.delayedPort + ",mountport=" + t.mountPort
}

func output(ctx context.Context, program string, args ...string) ([]byte, error) {
	var messages bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &messages
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s%s", cmd, err, out, &messages)
	}
	return out, nil
}

// background starts a program, and returns once it has printed the given number of lines.
func background(lines int, program string, args ...string) (first []string, stop func(), err error) {
	cmd := exec.Command(program, args...)
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, nil, err
	}
	stop = func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // It may have exited.
		_ = cmd.Wait()
	}
	for scanner := bufio.NewScanner(out); len(first) < lines; first = append(first, scanner.Text()) {
		if !scanner.Scan() {
			stop()
			return nil, nil, fmt.Errorf("%s did not start", cmd)
		}
	}
	return first, stop, nil
}

// process returns a contender that runs a program, which must print its result as "nfsrdma-mount bench --json" does.
func process(name, program string, args ...string) contender {
	return contender{name: name, run: func(ctx context.Context) (workload.Result, error) {
		return decode(output(ctx, program, args...))
	}}
}

func decode(out []byte, err error) (workload.Result, error) {
	var results []workload.Result
	if err != nil {
		return workload.Result{}, err
	}
	if json.Unmarshal(out, &results) != nil || len(results) != 1 {
		return workload.Result{}, fmt.Errorf("expected one result, and got %q", out)
	}
	return results[0], nil
}

func benchArguments(w workload.Work, size int, source, options string) []string {
	args := []string{
		"bench", source, "-o", options, "--json", "--work", string(w.Kind),
		"--depth", strconv.Itoa(w.Depth), "--size", strconv.Itoa(size), "--time", duration.String(),
	}
	if w.Block > 0 {
		args = append(args, "--block", strconv.Itoa(w.Block))
	}
	return args
}

func (t *testbed) ours(w workload.Work, size int, options string) contender {
	args := benchArguments(w, size, source(), t.options(options))
	return process(strings.TrimSpace("nfsrdma "+options), t.command, args...)
}

func (t *testbed) libnfs(w workload.Work) contender {
	url := "nfs://" + *address + "/export/" + peerFile + "?nfsport=" + t.tcpPort + "&mountport=" + t.mountPort
	return process("libnfs", t.libnfsProgram, url, string(w.Kind),
		strconv.Itoa(w.Block), strconv.Itoa(w.Depth), strconv.Itoa(fileSize), fmt.Sprint(duration.Seconds()))
}
