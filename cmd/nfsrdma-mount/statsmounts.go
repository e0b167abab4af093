package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/fusefs"
)

// reportTimeout limits the wait for a mount's process, which may be stopped, and for the kernel's walk to its directory.
const reportTimeout = 5 * time.Second

var errNoReport = errors.New("no answer from the mount's process, or from a file system on the way to it")

// A mountEntry is a line of the kernel's table of mounts.
type mountEntry struct {
	source, dir string
	ours        bool
}

var unescapeMountField = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`, `\043`, "#").Replace

// parseMounts leaves out each mount that a later one on the same directory hides.
func parseMounts(table string) (mounts []mountEntry) {
	for line := range strings.Lines(table) {
		if fields := strings.Split(line, " "); len(fields) > 2 {
			m := mountEntry{unescapeMountField(fields[0]), unescapeMountField(fields[1]), fields[2] == "fuse.nfsrdma"}
			mounts = append(slices.DeleteFunc(mounts, func(below mountEntry) bool { return below.dir == m.dir }), m)
		}
	}
	return mounts
}

func readMounts() ([]mountEntry, error) {
	table, err := os.ReadFile("/proc/self/mounts")
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.New("listing mounts needs Linux and its /proc")
	}
	return parseMounts(string(table)), err
}

// locateMount returns the name by which to ask the mount on dir. It goes by the table of mounts where it can, since to look
// up a name inside a mount, even ".", can wait for the server.
func locateMount(dir string, mounts []mountEntry) (string, error) {
	path := filepath.Clean(dir)
	if strings.Count(path, "..") != strings.Count(dir, "..") { // What ".." means after a name depends on symbolic links.
		return dir, nil
	}
	if !filepath.IsAbs(path) {
		current, _ := syscall.Getwd() // os.Getwd would look at the directory.
		path = filepath.Join(current, path)
	}
	for above := path; filepath.IsAbs(above); above = filepath.Dir(above) {
		i := slices.IndexFunc(mounts, func(m mountEntry) bool { return m.dir == above })
		switch {
		case i < 0 && above != "/":
		case i < 0 || !mounts[i].ours:
			return dir, nil
		case above == path:
			return path, nil
		default:
			return "", fmt.Errorf("%s %w; it is inside %s", dir, fusefs.ErrNotMountPoint, above)
		}
	}
	return dir, nil
}

func readReport(dir string) (*mountReport, error) {
	encoded, err := fusefs.ReadStats(dir)
	if err != nil {
		return nil, err
	}
	var report mountReport
	return &report, json.Unmarshal(encoded, &report)
}

// A mountStatus is the report of a mount, or the reason why there is none.
type mountStatus struct {
	mountEntry
	report *mountReport
	err    error
}

// askMount reads a report, and gives up in time. With probe, the mount first finds out whether its server answers.
func askMount(ctx context.Context, m mountEntry, probe bool) mountStatus {
	answer := make(chan mountStatus, 1)
	go func() {
		if probe {
			fusefs.Probe(m.dir)
		}
		report, err := readReport(m.dir)
		answer <- mountStatus{m, report, err}
	}()
	select {
	case status := <-answer:
		return status
	case <-time.After(reportTimeout):
		return mountStatus{m, nil, fmt.Errorf("%s: %w", m.dir, errNoReport)}
	case <-ctx.Done():
		return mountStatus{m, nil, ctx.Err()}
	}
}

// askAllMounts asks them at the same time, so that their waits do not add up.
func askAllMounts(ctx context.Context, probe bool) ([]mountStatus, error) {
	mounts, err := readMounts()
	mounts = slices.DeleteFunc(mounts, func(m mountEntry) bool { return !m.ours })
	statuses := make([]mountStatus, len(mounts))
	var asking sync.WaitGroup
	for i, m := range mounts {
		asking.Go(func() { statuses[i] = askMount(ctx, m, probe) })
	}
	asking.Wait()
	return statuses, errors.Join(err, ctx.Err())
}
