package integration

// This file compares rm, mkdir, mv and ls with GNU's.

import (
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
)

var coreutilsSeeds = flag.Uint64("coreutils-seeds", 10, "the number of generated cases for each of rm, mkdir, mv and ls")

var coreutilsVersions = []string{"3", "4.2"}

func needGNU(t *testing.T, program string) {
	t.Helper()
	if out, _ := exec.CommandContext(t.Context(), program, "--version").Output(); !bytes.Contains(out, []byte("GNU")) {
		t.Skipf("the system's %s is not GNU's", program)
	}
}

// A toolCase is one command line, its user, and the files that it finds below "dst".
type toolCase struct {
	tool, flags string
	operands    []string
	umask       int
	user        *syscall.Credential
	files       tree
}

// A toolResult is what is compared of one run.
type toolResult struct {
	Failed bool
	Output string
	// Complaints has an element for each message. That is the file, if both programs are bound to name the same one.
	Complaints []string
	Files      tree
}

func TestCommandsAgreeWithGNUOnGeneratedTrees(t *testing.T) {
	needGNU(t, "rm")
	r := newCpRig(t)
	for _, tool := range []string{"rm", "mkdir", "mv", "ls"} {
		for seed := range *coreutilsSeeds {
			t.Run(fmt.Sprint(tool, "/", seed), func(t *testing.T) {
				t.Parallel()
				c, top := generateToolCase(tool, seed), fmt.Sprint(tool, seed)
				want, gnuSaid := c.run(t, localStore{}, r.dir+"/"+top, r.dir+"/"+top, tool)
				for _, version := range coreutilsVersions {
					dir := top + "v" + version
					got, said := c.run(t, r.server, dir, r.source+"/"+dir, r.command, tool, "-o", r.options+",vers="+version)
					assert.Equal(t, want, got, "%s %s %q in version %s, with umask %03o, as %v\nGNU said:\n%sthe command said:\n%s",
						tool, c.flags, c.operands, version, c.umask, c.user, gnuSaid, said)
				}
			})
		}
	}
}

// toolNames are in the order in which links may lead, so that they make no loop. No file is called "new".
var toolNames = []string{".h", "a", "b", "c", "new"}

func generateToolCase(tool string, seed uint64) *toolCase {
	g := treeGenerator{rand.New(rand.NewPCG(seed, uint64(tool[1])))}
	c := &toolCase{tool: tool, umask: oneOf(g, 0o022, 0o002, 0o077, 0), files: tree{}}
	if g.IntN(3) > 0 && os.Getuid() == 0 {
		c.user = &plainUser
	}
	g.addToolFiles(c.files, "dst", 0)
	count := 1 + g.IntN(3)
	switch tool {
	case "rm":
		c.flags = oneOf(g, "", "-f", "-r", "-r", "-rf", "-rf")
	case "mkdir":
		c.flags = oneOf(g, "", "-p")
	case "mv":
		count = oneOf(g, 2, 2, 2, 3, 4)
	case "ls":
		c.flags = oneOf(g, "-R", "-R", "-Ra", "-d", "-dR")
	}
	for i := range count {
		name := "dst/" + oneOf(g, toolNames...)
		if top := c.files[name]; g.oneIn(2) && (top.Mode.IsDir() || g.oneIn(3)) {
			name += "/" + oneOf(g, toolNames...)
		}
		if tool == "mkdir" && g.oneIn(2) {
			name += "/new"
		}
		// GNU's rm and mv go through a link before a slash, which the command refuses.
		f, exists := c.files[name]
		if followed := tool == "ls" || tool == "mkdir" || tool == "mv" && i == count-1; g.oneIn(4) && (followed || exists && !f.isLink()) {
			name += "/"
		}
		c.operands = append(c.operands, name)
	}
	if (tool == "rm" || tool == "ls") && g.oneIn(4) {
		c.operands[0] = "dst"
	}
	return c
}

// addToolFiles closes only directories that no operand passes through, because MOUNT would lead it past them.
func (g treeGenerator) addToolFiles(t tree, dir string, depth int) {
	perms := []fs.FileMode{0o777, 0o777, 0o777, 0o777, 0o775, 0o755}
	if os.Getuid() == 0 { // Another user could not build and read such trees.
		if perms = append(perms, 0o555, 0o333); depth > 2 {
			perms = append(perms, 0o700, 0)
		}
	}
	t[dir] = g.file(fs.ModeDir, perms...)
	if depth > 0 && g.oneIn(5) {
		return
	}
	for i, base := range toolNames[:len(toolNames)-1] {
		switch name, other, kind := dir+"/"+base, oneOf(g, t.names()...), g.IntN(12); {
		case kind < 6-depth && depth < 3:
			g.addToolFiles(t, name, depth+1)
		case kind < 7 && g.oneIn(2):
			t[name] = g.link(oneOf(g, toolNames[i+1:]...))
		case kind == 7 && t[other].Mode.IsRegular() && t[other].SameAs == "":
			t[name] = treeFile{SameAs: other}
		case kind < 10:
			t[name] = g.regular()
		}
	}
}

var firstQuoted = regexp.MustCompile(`'([^']*?)/?'`)

// run builds the files in a new directory of store, which an operand calls prefix, and runs command on them.
func (c *toolCase) run(t *testing.T, store treeStore, dir, prefix string, command ...string) (_ toolResult, said string) {
	require.NoError(t, store.Mkdir(t.Context(), dir, 0o755))
	require.NoError(t, store.Chmod(t.Context(), dir, 0o755))
	build(t, store, dir, c.files)
	args := slices.Concat([]string{"-c", fmt.Sprintf(`umask %o; exec "$@"`, c.umask), "sh"}, command, strings.Fields(c.flags))
	for _, operand := range c.operands {
		args = append(args, prefix+"/"+operand)
	}
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(fixture.Context(t), "sh", args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = "/", append(os.Environ(), "LC_ALL=C"), &syscall.SysProcAttr{Credential: c.user}
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	require.Contains(t, []int{0, 1, 2}, cmd.ProcessState.ExitCode(), "%v: %s", err, &stderr)

	result := toolResult{Failed: err != nil, Output: strings.ReplaceAll(stdout.String(), prefix, "")}
	said = strings.ReplaceAll(stderr.String(), prefix, "")
	for line := range strings.Lines(said) {
		file := ""
		if c.tool != "mv" && c.flags != "-p" { // GNU's mv may name the target, and its mkdir -p a parent.
			file = strings.Join(captured(firstQuoted, line), " ")
		}
		result.Complaints = append(result.Complaints, file)
	}
	slices.Sort(result.Complaints)
	if _, err := store.attributes(t.Context(), dir+"/dst"); err == nil {
		result.Files = readTargets(t, store, dir)
	}
	return result, said
}
