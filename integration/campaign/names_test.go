package campaign

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/nfsrdma/nfsrdma/nfs"
)

var nameSteps = []func(*worker) error{
	(*worker).create, (*worker).rename, (*worker).replace, (*worker).remove, (*worker).symlink, (*worker).rmdir,
	(*worker).putWhole, (*worker).cancelOpen,
	func(w *worker) error { return w.mkdir(w.newPath()) },
	func(w *worker) error { return w.list(pick(w.random, w.dirs...)) },
}

// newPath has some names be long, so that listings outgrow the inline threshold.
func (w *worker) newPath() string {
	w.names++
	return path.Join(pick(w.random, w.dirs...), fmt.Sprint(w.names, strings.Repeat("n", pick(w.random, 0, 1, 2, 250))))
}

func (w *worker) handle(name string) (nfs.Handle, error) {
	handles := w.client.Handles()
	at := handles.Root()
	for base := range strings.SplitSeq(name, "/") {
		node, err := handles.Lookup(w.ctx, nfs.Name{Dir: at, Base: base})
		if err != nil {
			return at, err
		}
		at = node.Handle
	}
	return at, nil
}

// create excuses no rerun: an exclusive CREATE has its verifier for that. But after a lie it would meet its own file.
func (w *worker) create() error {
	f := &file{path: w.newPath()}
	w.files = append(w.files, f)
	flag := pick(w.random, os.O_TRUNC, os.O_EXCL)
	if w.lying {
		flag = os.O_TRUNC
	}
	return w.openFile(f, os.O_CREATE|flag)
}

func (w *worker) mkdir(name string) error {
	w.notef("mkdir %s", name)
	w.dirs = append(w.dirs, name)
	return w.once(syscall.EEXIST, func() error { return w.client.Mkdir(w.ctx, name, 0o755) }, "MKDIR", "CREATE")
}

// rename leaves the file open, with its writes under way.
func (w *worker) rename() error { return w.move(pick(w.random, w.files...), w.newPath()) }

func (w *worker) move(f *file, to string) error {
	from := f.path
	w.notef("rename %s to %s", from, to)
	f.path = to
	return w.once(syscall.ENOENT, func() error { return w.client.Rename(w.ctx, from, to) }, "RENAME")
}

// replace renames one file over another.
func (w *worker) replace() error {
	if len(w.files) < 2 {
		return w.create()
	}
	name, err := w.forget()
	if err != nil {
		return err
	}
	return w.move(pick(w.random, w.files...), name)
}

func (w *worker) remove() error {
	name, err := w.forget()
	if err != nil {
		return err
	}
	return w.unlink(name)
}

// forget closes a file and takes it out of the model.
func (w *worker) forget() (name string, err error) {
	i := w.random.IntN(len(w.files))
	f := w.files[i]
	w.files = slices.Delete(w.files, i, i+1)
	return f.path, w.onFile(f, (*worker).close)
}

func (w *worker) unlink(name string) error {
	w.notef("remove %s", name)
	return w.once(syscall.ENOENT, func() error { return w.client.Remove(w.ctx, name) }, "REMOVE", "RMDIR")
}

func (w *worker) rmdir() error {
	last := len(w.dirs) - 1
	name := w.dirs[last]
	if len(w.entries(name)) > 0 || last == 0 {
		return w.list(name)
	}
	w.dirs = w.dirs[:last]
	return w.unlink(name)
}

func (w *worker) symlink() error {
	link := symlink{w.newPath(), strings.Repeat("target/", 600)[:w.length(4000)]}
	w.notef("symlink %s to %d bytes", link.path, len(link.target))
	w.links = append(w.links, link)
	create := func() error { return w.client.Symlink(w.ctx, link.target, link.path) }
	if err := w.once(syscall.EEXIST, create, "SYMLINK", "CREATE"); err != nil {
		return err
	}
	return w.readlink(link)
}

func (w *worker) readlink(link symlink) error {
	return w.retry(func() error {
		target, err := w.client.Readlink(w.ctx, link.path)
		if err != nil {
			return err
		}
		return compare([]byte(target), []byte(link.target), 0)
	})
}

// entries returns the model's names in dir, with their types.
func (w *worker) entries(dir string) map[string]fs.FileMode {
	entries := map[string]fs.FileMode{}
	add := func(name string, kind fs.FileMode) {
		if path.Dir(name) == dir {
			entries[path.Base(name)] = kind
		}
	}
	for _, f := range w.files {
		add(f.path, 0)
	}
	for _, name := range w.dirs {
		add(name, fs.ModeDir)
	}
	for _, link := range w.links {
		add(link.path, fs.ModeSymlink)
	}
	return entries
}

func (w *worker) list(dir string) error {
	w.notef("list %s", dir)
	return w.retry(func() error {
		listed, err := w.client.ReadDir(w.ctx, dir)
		got := map[string]fs.FileMode{}
		for _, entry := range listed {
			got[entry.Name()] = entry.Type()
		}
		if want := w.entries(dir); err == nil && !maps.Equal(got, want) {
			return fmt.Errorf("%s lists %v, and the model has %v", dir, got, want)
		}
		return err
	})
}
