//go:build guest

package differential

import (
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// hangLimit bounds every wait. It is there to end a test that hangs, and says nothing about speed.
const hangLimit = 30 * time.Second

// A side is one run of a scenario, on the kernel's client or on ours.
type side struct {
	t     *testing.T
	setup setup
	// dir is the scenario's directory, as the server names it.
	dir        string
	processes  []*process
	transcript []entry
}

// An entry is a step and its result. If excuse is set, the result must differ between the sides.
type entry struct {
	step, result string
	excuse       difference
}

// compare runs a scenario on both sides, and fails the test if they disagree on a step or on what the server holds.
func compare(t *testing.T, m setup, scenario func(*side)) {
	t.Helper()
	kernel, ours := runSide(t, m.byKernel(), scenario), runSide(t, m, scenario)
	var report strings.Builder
	found := false
	for i := range min(len(kernel), len(ours)) {
		k, o := kernel[i], ours[i]
		switch differs := k.result != o.result; {
		case k.step != o.step:
			fmt.Fprintf(&report, "DIFFERENT steps\n    kernel: %s\n    ours:   %s\n", k.step, o.step)
			found = true
		case differs && k.excuse == "" && !isRefusalFirst(m, k, o) && !isTypeFirst(m, k, o):
			fmt.Fprintf(&report, "DIFFERENT %s\n    kernel: %s\n    ours:   %s\n", k.step, k.result, o.result)
			found = true
		case !differs && k.excuse != "":
			fmt.Fprintf(&report, "NOT DIFFERENT %s -> %s\n    known: %s\n", k.step, k.result, k.excuse)
			found = true
		case !found:
			fmt.Fprintf(&report, "%s -> %s\n", k.step, k.result)
		}
		if k.step != o.step {
			break
		}
	}
	if found || len(kernel) != len(ours) {
		t.Errorf("on %v, the steps up to the first difference, and then the differences:\n%s", m, &report)
	}
}

var (
	directoryChange = regexp.MustCompile(`: (mkdir|mkfifo|mknull|symlink|link|rename|unlink|rmdir) `)
	laterErrors     = []string{"EPERM", "ENOTDIR", "EISDIR"}
)

// isRefusalFirst recognizes the known difference [refusalFirst], which a generated step may meet at any time.
func isRefusalFirst(m setup, kernel, ours entry) bool {
	return m.allowOther && directoryChange.MatchString(kernel.step) && ours.result == "EACCES" &&
		slices.Contains(laterErrors, kernel.result)
}

// isTypeFirst does the same for [typeFirst].
func isTypeFirst(m setup, kernel, ours entry) bool {
	return m == squashed && strings.HasPrefix(kernel.step, "root: unlink ") && kernel.result == "EACCES" && ours.result == "EISDIR"
}

func runSide(t *testing.T, m setup, scenario func(*side)) []entry {
	t.Helper()
	dir, err := os.MkdirTemp(m.export, "differential") //nolint:usetesting // It must be in the export.
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	require.NoError(t, os.Chmod(dir, 0o777))
	s := &side{t: t, setup: m, dir: dir}
	defer s.releaseProcesses()

	scenario(s)
	s.releaseProcesses()
	s.recordTree()
	return s.transcript
}

func (s *side) record(step, result string) string {
	s.transcript = append(s.transcript, entry{step: step, result: result})
	return result
}

// excuse marks the latest step as one that shows a known difference.
func (s *side) excuse(d difference) {
	require.Contains(s.t, known, d)
	s.transcript[len(s.transcript)-1].excuse = d
}

// prove checks a result on the kernel's side, to show that the scenario reaches the case that it is meant for.
func (s *side) prove(got, want string) {
	s.t.Helper()
	if s.setup.kernel && !strings.Contains(got, want) {
		s.fail("the scenario misses its case: got %q, want %q", got, want)
	}
}

// fail ends the test when the scenario cannot go on.
func (s *side) fail(format string, args ...any) {
	s.t.Helper()
	var steps strings.Builder
	for _, e := range s.transcript {
		fmt.Fprintf(&steps, "%s -> %s\n", e.step, e.result)
	}
	s.t.Fatalf("on %v:\n%s%s", s.setup, &steps, fmt.Sprintf(format, args...))
}

// as returns a new process of u, which works in the scenario's directory on the mount that is being judged.
func (s *side) as(u user) *process { return s.on(s.setup, u, u.name) }

// secondClient returns a process of u on another mount, which is the kernel's on both sides and caches no attributes.
func (s *side) secondClient(u user) *process {
	return s.on(setup{kernel: true, export: s.setup.export, options: "actimeo=0"}, u, u.name+" on the second client")
}

// server returns a process of root that works in the exported directory itself.
func (s *side) server() *process { return s.spawn(root, "the server", s.dir) }

func (s *side) on(m setup, u user, name string) *process {
	point, err := m.mountPoint()
	require.NoError(s.t, err)
	p := s.spawn(u, name, path.Join(point, path.Base(s.dir)))
	p.onOurs = !m.kernel
	return p
}

// exists asks the server's own file system.
func (s *side) exists(name string) bool {
	_, err := os.Lstat(path.Join(s.dir, name))
	return err == nil
}

// recordTree adds every file on the server to the transcript. Both clients remove a hidden name in the background.
func (s *side) recordTree() {
	var names []string
	eventually(hangLimit/6, func() bool {
		names = namesBelow(s.dir)
		return !hasHidden(names)
	})
	s.record("in the end, the server has", hiddenName.ReplaceAllString(strings.Join(names, " "), hiddenPrefix))
	for _, name := range names {
		s.record("in the end, the server's "+name, describeFile(path.Join(s.dir, name)))
	}
}

// eventually reports whether the condition came true in time.
func eventually(limit time.Duration, condition func() bool) bool {
	for end := time.Now().Add(limit); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

// awaitTick lets the server's clock advance, since NFSv3 cannot tell two changes within one tick apart.
func awaitTick() { time.Sleep(12 * time.Millisecond) }
