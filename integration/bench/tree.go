package main

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/workload"
	"github.com/nfsrdma/nfsrdma/nfs"
)

const (
	// The trees are folders of Go's source. largeTree has about 5,000 entries, and smallTree about 190.
	largeTree, smallTree = "cmd", "encoding"
	// deep is the directory that a tree is placed in, and deepTop the first name of that path.
	deep, deepTop = "a/b/c/d/e", "a"
)

// A shellStep is one command of a series on a mount. It finds the directory that holds the tree in $at, the tree's name
// in $tree, the folder with the original and its archive in $local, and the GNU tools in $gnu.
type shellStep struct {
	name, command string
	// cold steps get a fresh mount, so that nothing is cached.
	cold bool
}

const (
	copyTo, copyFrom = "to the server", "from the server"
	listStep         = "ls -lR"
	readTree         = `"$gnu/find" "$at/$tree" -type f -exec "$gnu/cat" {} + >/dev/null`
)

var (
	mountSteps = []shellStep{
		{"untar", `"$gnu/tar" -C "$at" -xf "$local/$tree.tar"`, true},
		{listStep, `"$gnu/ls" -lR "$at/$tree" >/dev/null`, true},
		{"cold read", readTree, true},
		{"warm read", readTree, false},
		{"rm -rf", `"$gnu/rm" -rf "$at/$tree"`, false},
	}
	copySteps = []shellStep{
		{copyTo, `"$gnu/cp" -a "$local/$tree" "$at"`, true},
		{copyFrom, `"$gnu/cp" -a "$at/$tree" "$local/back"`, true},
	}
)

// stageTree copies a tree to t.tmpfs, with an archive of it, unless it is there already.
func (t *testbed) stageTree(ctx context.Context, tree string) error {
	archive := filepath.Join(t.tmpfs, tree+".tar")
	if _, err := os.Stat(archive); err == nil {
		return nil
	}
	root, err := output(ctx, "go", "env", "GOROOT")
	if err == nil {
		_, err = output(ctx, "cp", "-a", filepath.Join(string(bytes.TrimSpace(root)), "src", tree), t.tmpfs)
	}
	if err == nil {
		_, err = output(ctx, "tar", "-C", t.tmpfs, "-cf", archive, tree)
	}
	return err
}

// timeCommand reports only how long a program took, because most of its work is done in other processes.
func timeCommand(ctx context.Context, program string, args ...string) (workload.Result, error) {
	result, err := workload.Work{}.Measure(func() (int64, int64, error) {
		_, err := output(ctx, program, args...)
		return 0, 0, err
	})
	return workload.Result{Seconds: result.Seconds}, err
}

// onMount is a series of steps on the large tree, in a file system that mount provides.
func (t *testbed) onMount(name string, mount mountFunc, steps []shellStep) *series {
	return &series{name: name, run: func(ctx context.Context) (measured figures, err error) {
		cp, err := exec.LookPath("cp")
		if err = errors.Join(err, t.stageTree(ctx, largeTree)); err != nil {
			return nil, err
		}
		m, err := mount(ctx)
		if err != nil {
			return nil, err
		}
		defer func() {
			err = errors.Join(err, os.RemoveAll(filepath.Join(t.mountPoint, deepTop)), t.removeCopy())
			m.unmount()
		}()
		at := filepath.Join(t.mountPoint, deep)
		if err := os.MkdirAll(at, 0o755); err != nil {
			return nil, err
		}
		env := []string{"at=" + at, "tree=" + largeTree, "local=" + t.tmpfs, "gnu=" + filepath.Dir(cp), "sh", "-c"}
		measured = figures{}
		for _, step := range steps {
			if step.cold {
				m.unmount()
				if m, err = mount(ctx); err != nil {
					return nil, err
				}
			}
			measured[step.name], err = timeCommand(ctx, "env", slices.Concat(env, []string{step.command})...)
			if err != nil {
				return nil, err
			}
		}
		return measured, nil
	}}
}

// removeCopy removes the tree that the step copyFrom made.
func (t *testbed) removeCopy() error { return os.RemoveAll(filepath.Join(t.tmpfs, "back")) }

// withClient runs use with a client of its own, whose caches are empty.
func withClient(ctx context.Context, options string, cache bool, use func(*nfs.Client) error) error {
	parsed, err := nfsrdma.ParseOptions(options)
	if err != nil {
		return err
	}
	parsed.Cache = cache
	client, err := nfsrdma.Mount(ctx, source(), parsed)
	if err != nil {
		return err
	}
	return errors.Join(use(client), client.Close())
}

// withDeep runs use while the server has the directory deep, and then removes that with all that it holds.
func (t *testbed) withDeep(ctx context.Context, tree string, use func() error) error {
	return withClient(ctx, t.options(""), false, func(client *nfs.Client) error {
		if err := errors.Join(t.stageTree(ctx, tree), client.MkdirAll(ctx, deep, 0o755)); err != nil {
			return err
		}
		return errors.Join(use(), client.RemoveAll(ctx, deepTop))
	})
}

func (t *testbed) upload(ctx context.Context, tree, options string) (workload.Result, error) {
	return timeCommand(ctx, t.command, "cp", "-a", filepath.Join(t.tmpfs, tree), source()+"/"+deep, "-o", options)
}

// ourCopy is the series of copySteps by the command. Its times include starting the process and connecting.
func (t *testbed) ourCopy(name, options string) *series {
	return &series{name: name, run: func(ctx context.Context) (figures, error) {
		measured := figures{}
		return measured, t.withDeep(ctx, largeTree, func() (err error) {
			if measured[copyTo], err = t.upload(ctx, largeTree, options); err != nil {
				return err
			}
			measured[copyFrom], err = timeCommand(ctx, t.command,
				"cp", "-a", source()+"/"+deep+"/"+largeTree, filepath.Join(t.tmpfs, "back"), "-o", options)
			return errors.Join(err, t.removeCopy())
		})
	}}
}

const withCache, withoutCache = "with Cache", "without Cache"

// walks is a series that reads a tree through the library, with and without its cache.
func (t *testbed) walks(tree, options string) *series {
	return &series{run: func(ctx context.Context) (figures, error) {
		measured := figures{}
		return measured, t.withDeep(ctx, tree, func() error {
			_, err := t.upload(ctx, tree, t.options(""))
			for _, step := range []string{withCache, withoutCache} {
				if err != nil {
					break
				}
				err = withClient(ctx, options, step == withCache, func(client *nfs.Client) (err error) {
					measured[step], err = walk(client.FS(), deep+"/"+tree)
					return err
				})
			}
			return err
		})
	}}
}

// walk reads every file below root, one at a time.
func walk(fsys fs.FS, root string) (workload.Result, error) {
	result, err := workload.Work{}.Measure(func() (int64, int64, error) {
		return 0, 0, fs.WalkDir(fsys, root, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				_, err = fs.ReadFile(fsys, name)
			}
			return err
		})
	})
	return workload.Result{Seconds: result.Seconds}, err
}
