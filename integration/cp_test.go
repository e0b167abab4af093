package integration

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
)

var cpSeeds = flag.Uint64("cp-seeds", 120, "the number of generated cases on which cp is compared with GNU's")

// A cpResult is what one run of a cp left.
type cpResult struct {
	failed  bool
	files   tree
	message string
}

func TestCpAgreesWithGNUOnGeneratedTrees(t *testing.T) {
	if out, _ := exec.CommandContext(t.Context(), "cp", "--version").Output(); !bytes.Contains(out, []byte("GNU")) {
		t.Skip("the system's cp is not GNU's")
	}
	r := newCpRig(t)
	const probe = `cd "$0"; mkdir -m 755 from; mkdir -m 1755 to; cp -a from/. to; stat -c %a to`
	gnuKeepsBits := fixture.Output(t, "sh", "-ec", probe, t.TempDir()) == "1755\n"
	for seed := range *cpSeeds {
		c := generateCpCase(seed)
		direction := []string{"up", "down", "across"}[seed%3]
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			compared := &cpComparison{cpCase: c, gnuKeepsBits: gnuKeepsBits}
			compared.before, compared.want = r.run(t, c, fmt.Sprint("gnu", seed), false, false, "cp")
			_, compared.got = r.run(t, c, fmt.Sprint("ours", seed), direction != "up", direction != "down",
				r.command, "cp", "-o", r.options)
			if problems := compared.problems(); problems != "" {
				t.Errorf("cp -%s %q, %s, with umask %03o, as %v:\n%s\nGNU said:\n%sthe command said:\n%s",
					c.flags, c.operands, direction, c.umask, c.user, problems,
					compared.want.message, compared.got.message)
			}
		})
	}
}

// A cpRig is a server, and a local directory that holds the command. Every user can reach both.
type cpRig struct {
	server                        serverStore
	source, options, dir, command string
}

func newCpRig(t *testing.T) *cpRig {
	served, dir := fixture.Serve(t), t.TempDir()
	overTCP := fixture.Options(t, served.Options("proto=tcp", "port="+served.TCPPort))
	r := &cpRig{
		server: serverStore{fixture.Mount(t, served.Source, overTCP)},
		source: served.Source, options: served.Options(), dir: dir, command: dir + "/nfsrdma-mount",
	}
	require.NoError(t, os.Link(fixture.Command(t), r.command))
	for _, name := range []string{filepath.Dir(dir), dir, r.command} {
		require.NoError(t, os.Chmod(name, 0o755))
	}
	t.Cleanup(func() { _ = exec.CommandContext(context.Background(), "chmod", "-R", "u+w", dir).Run() })
	return r
}

// run builds the trees of c below a new directory named top, here or on the server, and runs a cp on them.
func (r *cpRig) run(t *testing.T, c *cpCase, top string, remoteSrc, remoteDst bool, cp ...string) (tree, cpResult) {
	place := func(remote bool) (store treeStore, dir, operand string) {
		if remote {
			return r.server, top, r.source + "/" + top + "/"
		}
		return localStore{}, r.dir + "/" + top, top + "/"
	}
	for _, remote := range slices.Compact([]bool{remoteSrc, remoteDst}) {
		store, dir, _ := place(remote)
		require.NoError(t, store.Mkdir(t.Context(), dir, 0o755))
		require.NoError(t, store.Chmod(t.Context(), dir, 0o755))
	}
	srcStore, srcDir, from := place(remoteSrc)
	dstStore, dstDir, to := place(remoteDst)
	build(t, srcStore, srcDir, c.src)
	build(t, dstStore, dstDir, c.dst)
	before := readTargets(t, dstStore, dstDir)

	args := append([]string{"-c", fmt.Sprintf(`umask %o; exec "$@"`, c.umask), "sh"}, cp...)
	if c.flags != "" {
		args = append(args, "-"+c.flags)
	}
	last := len(c.operands) - 1
	for _, source := range c.operands[:last] {
		args = append(args, from+source)
	}
	cmd := exec.CommandContext(fixture.Context(t), "sh", append(args, to+c.operands[last])...)
	cmd.Dir, cmd.SysProcAttr = r.dir, &syscall.SysProcAttr{Credential: c.user}
	message, err := cmd.CombinedOutput()
	require.Contains(t, []int{0, 1}, cmd.ProcessState.ExitCode(), "%v: %s", err, message)
	return before, cpResult{err != nil, readTargets(t, dstStore, dstDir), string(message)}
}
