//go:build linux

package likeos

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// A step is one operation with its arguments.
type step struct {
	name string
	run  func(*side) outcome
	// leftOut, if set, looks at the local side and reports a case that is not compared.
	leftOut func() bool
	// ambiguous, if set, looks at the local side and reports that the step may have two faults at once. POSIX leaves
	// open which is reported, and here the server chooses, so any error will do.
	ambiguous func() bool
	// unlinks is whether a file may lose its last name.
	unlinks bool
}

func query(run func(*side) outcome, format string, args ...any) step {
	return step{name: fmt.Sprintf(format, args...), run: run}
}

func change(run func(*side) error, format string, args ...any) step {
	return query(func(s *side) outcome { return kindOf(run(s)) }, format, args...)
}

func (s step) unless(leftOut func() bool) step {
	s.leftOut = leftOut
	return s
}

func (s step) anyErrorIf(ambiguous func() bool) step {
	s.ambiguous = ambiguous
	return s
}

func (s step) unlinking() step {
	s.unlinks = true
	return s
}

// initialSteps makes the files, links and open files that every history starts with.
func initialSteps() []step {
	return []step{
		change(func(s *side) error { return s.MkdirAll(s.ctx, "d/d", 0o755) }, "MkdirAll d/d"),
		change(func(s *side) error { return s.WriteFile(s.ctx, "d/f", []byte("inner"), 0o644) }, "WriteFile d/f"),
		change(func(s *side) error { return s.Symlink(s.ctx, "d", "l") }, "Symlink l to d"),
		change(func(s *side) error { return s.Symlink(s.ctx, "l", "d/l") }, "Symlink d/l to itself"),
		openFile(0, "f", os.O_RDWR|os.O_CREATE, 0o644),
		openFile(1, "f", os.O_RDWR|os.O_APPEND, 0),
	}
}

func (g *generator) step() step {
	return pick(g, g.queryStep, g.nameStep, g.nameStep, g.attributeStep, g.openStep, g.fileStep, g.fileStep)()
}

func (g *generator) queryStep() step {
	name, n := g.path(), pick(g, 1, 2, 100)
	return pick(g,
		query(func(s *side) outcome { return infoOf(s.Stat(s.ctx, name)) }, "Stat %q", name),
		query(func(s *side) outcome { return infoOf(s.Lstat(s.ctx, name)) }, "Lstat %q", name),
		query(func(s *side) outcome { return valueOf(s.Readlink(s.ctx, name)) }, "Readlink %q", name),
		query(func(s *side) outcome { return dataOf(s.ReadFile(s.ctx, name)) }, "ReadFile %q", name),
		query(func(s *side) outcome { return entriesOf(s.ReadDir(s.ctx, name)) }, "ReadDir %q", name),
		query(func(s *side) outcome { return s.iterate(name) }, "Entries %q", name),
		query(func(s *side) outcome { return s.list(name, n) }, "list %q by %d", name, n),
	)
}

func (g *generator) nameStep() step {
	name, to, perm, data := g.path(), g.path(), g.mode(), g.data()
	return pick(g,
		change(func(s *side) error { return s.Mkdir(s.ctx, name, perm) }, "Mkdir %q %v", name, perm),
		change(func(s *side) error { return s.MkdirAll(s.ctx, name, perm) }, "MkdirAll %q %v", name, perm).
			unless(func() bool { return hasNUL(name) }), // Package os makes the parents before it refuses.
		change(func(s *side) error { return s.WriteFile(s.ctx, name, data, perm) },
			"WriteFile %q %d %v", name, len(data), perm),
		change(func(s *side) error { return s.Symlink(s.ctx, to, name) }, "Symlink %q to %q", name, to).
			anyErrorIf(func() bool { return to == "" && hasNUL(name) }),
		change(func(s *side) error { return s.Link(s.ctx, name, to) }, "Link %q %q", name, to).
			anyErrorIf(func() bool { return bothFaulty(name, to) }),
		change(func(s *side) error { return s.Rename(s.ctx, name, to) }, "Rename %q %q", name, to).
			anyErrorIf(func() bool { return bothFaulty(name, to) }).
			unlinking(),
		change(func(s *side) error { return s.Remove(s.ctx, name) }, "Remove %q", name).unlinking(),
		change(func(s *side) error { return s.RemoveAll(s.ctx, name) }, "RemoveAll %q", name).
			unless(func() bool { return removeAllDiffers(name) }).unlinking(),
	)
}

func (g *generator) attributeStep() step {
	name, mode, size, atime, mtime := g.path(), g.mode(), g.offset(), g.time(), g.time()
	uid, gid := g.owner()
	return pick(g,
		change(func(s *side) error { return s.Chmod(s.ctx, name, mode) }, "Chmod %q %v", name, mode).
			unless(func() bool { return isRoot(name) }),
		change(func(s *side) error { return s.Chown(s.ctx, name, uid, gid) }, "Chown %q %d:%d", name, uid, gid),
		change(func(s *side) error { return s.Lchown(s.ctx, name, uid, gid) }, "Lchown %q %d:%d", name, uid, gid),
		change(func(s *side) error { return s.Chtimes(s.ctx, name, atime, mtime) }, "Chtimes %q %v %v", name, atime, mtime).
			unless(func() bool { return atime.IsZero() && mtime.IsZero() }), // Linux then ignores the path.
		change(func(s *side) error { return s.Truncate(s.ctx, name, size) }, "Truncate %q %d", name, size),
	)
}

func (g *generator) openStep() step {
	return openFile(pick(g, 0, 1, 2), pick(g, g.path(), g.path(), "f"), g.flag(), g.mode())
}

// openFile puts a file in a slot. A directory is closed at once: list covers those.
func openFile(slot int, name string, flag int, perm fs.FileMode) step {
	return query(func(s *side) outcome {
		f, err := s.open(s.ctx, name, flag, perm)
		if err != nil {
			return kindOf(err)
		}
		info, err := f.Stat()
		if err != nil || info.IsDir() {
			return infoOf(info, err) + valueOf(f.Read(make([]byte, 1))) + kindOf(f.Close())
		}
		closed := closeFile(slot).run(s)
		s.files[slot] = f
		return closed + " " + infoOf(info, nil) + outcome(f.Name())
	}, "file %d: OpenFile %q %#o %v", slot, name, flag, perm)
}

func onFile(slot int, run func(file) outcome, format string, args ...any) step {
	return query(func(s *side) outcome {
		if s.files[slot] == nil {
			return "no file"
		}
		return run(s.files[slot])
	}, "file %d: %s", slot, fmt.Sprintf(format, args...))
}

func closeFile(slot int) step {
	return onFile(slot, func(f file) outcome { return kindOf(f.Close()) }, "Close")
}

func (g *generator) fileStep() step {
	slot, data, offset, whence := pick(g, 0, 0, 1, 1, 2), g.data(), g.offset(), pick(g, 0, 1, 2)
	size, mode := len(data), g.mode()
	uid, gid := g.owner()
	return pick(g,
		onFile(slot, func(f file) outcome { return valueOf(f.Write(data)) }, "Write %d", size),
		onFile(slot, func(f file) outcome { return valueOf(f.WriteAt(data, offset)) }, "WriteAt %d %d", size, offset),
		onFile(slot, func(f file) outcome { return valueOf(f.ReadFrom(bytes.NewReader(data))) }, "ReadFrom %d", size).
			unless(func() bool { return size == 0 }), // The client checks the file before it takes from the source.
		onFile(slot, func(f file) outcome {
			p := make([]byte, size)
			n, err := io.ReadFull(f, p) // One Read may be short.
			return dataOf(p[:n], err)
		}, "Read %d", size),
		onFile(slot, func(f file) outcome {
			p := make([]byte, size)
			n, err := f.ReadAt(p, offset)
			if n == size && err == io.EOF { //nolint:errorlint // io.ReaderAt allows it with the last byte.
				err = nil
			}
			return dataOf(p[:n], err)
		}, "ReadAt %d %d", size, offset),
		onFile(slot, func(f file) outcome {
			var b bytes.Buffer
			n, err := f.WriteTo(&b)
			return valueOf(n, err) + dataOf(b.Bytes(), nil)
		}, "WriteTo"),
		onFile(slot, func(f file) outcome { return valueOf(f.Seek(offset, whence)) }, "Seek %d %d", offset, whence),
		onFile(slot, func(f file) outcome { return valueOf(f.Seek(0, io.SeekStart)) }, "rewind"),
		onFile(slot, func(f file) outcome { return kindOf(f.Truncate(offset)) }, "Truncate %d", offset),
		pick(g,
			onFile(slot, func(f file) outcome { return infoOf(f.Stat()) }, "Stat"),
			onFile(slot, func(f file) outcome { return kindOf(f.Sync()) }, "Sync"),
			onFile(slot, func(f file) outcome { return entriesOf(f.ReadDir(1)) }, "ReadDir"),
			onFile(slot, func(f file) outcome { return kindOf(f.Chmod(mode)) }, "Chmod %v", mode),
			onFile(slot, func(f file) outcome { return kindOf(f.Chown(uid, gid)) }, "Chown %d:%d", uid, gid),
			closeFile(slot),
		),
	)
}
