//go:build linux

package likeos

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// slots is how many files a history holds at once.
const slots = 3

// A side is a tree, and the files that a history has opened in it. A closed file stays in its slot.
type side struct {
	tree
	ctx   context.Context
	files [slots]file
}

func (s *side) closeAll() {
	for _, f := range s.files {
		if f != nil {
			f.Close()
		}
	}
}

func (s *side) syncAll() error {
	for _, f := range s.files {
		if f == nil {
			continue
		}
		if err := f.Sync(); err != nil && !errors.Is(err, fs.ErrClosed) {
			return err
		}
	}
	return nil
}

// An outcome is all of a step's results that must be the same on both sides.
type outcome string

const succeeded outcome = "ok"

// kindOf reduces err to what both sides must agree on: its errno, or a word for an error that has none.
func kindOf(err error) outcome {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
		return succeeded
	case err == io.EOF: //nolint:errorlint // It must not be wrapped.
		return "EOF"
	case errors.Is(err, fs.ErrClosed) || strings.HasSuffix(err.Error(), "use of closed file"): // as os.File.ReadDir says
		return "closed"
	case !isErrno: // Package os has errors of its own for some bad arguments.
		errno = syscall.EINVAL
	}
	return outcome(errno.Error())
}

func valueOf[T int | int64 | string](value T, err error) outcome {
	return outcome(fmt.Sprint(value, ", ", kindOf(err)))
}

func dataOf(data []byte, err error) outcome {
	return valueOf(fmt.Sprintf("%d bytes with CRC %x", len(data), crc32.ChecksumIEEE(data)), err)
}

// setTimesEnd is later than any time that a history sets, and earlier than any that a clock does.
var setTimesEnd = time.Unix(1e9, 0)

// infoOf describes a file, without what each file system decides for itself: a directory's size and links, and times
// that come from the clock.
func infoOf(info fs.FileInfo, err error) outcome {
	if err != nil {
		return kindOf(err)
	}
	var attr nfs.Attr
	switch sys := info.Sys().(type) {
	case *nfs.Attr:
		attr = *sys
	case *syscall.Stat_t:
		attr = nfs.Attr{UID: sys.Uid, GID: sys.Gid, Nlink: uint32(sys.Nlink)} //nolint:unconvert,nolintlint // On amd64.
	}
	text := fmt.Sprintf("%q %v %d:%d", info.Name(), info.Mode(), attr.UID, attr.GID)
	if !info.IsDir() {
		text += fmt.Sprintf(" %d bytes %d links", info.Size(), attr.Nlink)
	}
	if info.ModTime().Before(setTimesEnd) {
		text += fmt.Sprint(" modified ", info.ModTime().UnixNano())
	}
	return outcome(text)
}

// entriesOf describes a listing. It leaves out the types, because NFSv3 gives only names in a directory that may be
// read but not searched.
func entriesOf(entries []fs.DirEntry, err error) outcome {
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return valueOf(fmt.Sprintf("%q", names), err)
}

// list reads a directory n entries at a time, rewinds it, and reads it whole.
func (s *side) list(name string, n int) outcome {
	dir, err := s.open(s.ctx, name, syscall.O_RDONLY, 0)
	if err != nil {
		return kindOf(err)
	}
	defer dir.Close()
	var all, part []fs.DirEntry
	var sizes []int
	for err == nil {
		part, err = dir.ReadDir(n)
		all, sizes = append(all, part...), append(sizes, len(part))
	}
	rewound := valueOf(dir.Seek(0, io.SeekStart))
	again, againErr := dir.ReadDir(-1)
	return outcome(fmt.Sprintln(sizes, entriesOf(sorted(all), err), rewound, entriesOf(sorted(again), againErr)))
}

func (s *side) iterate(name string) outcome {
	var all []fs.DirEntry
	for entry, err := range s.Entries(s.ctx, name) {
		if err != nil {
			return entriesOf(sorted(all), err)
		}
		all = append(all, entry)
	}
	return entriesOf(sorted(all), nil)
}

func sorted(entries []fs.DirEntry) []fs.DirEntry {
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries
}

// describe returns all that can be seen of a file, and of those below it.
func (s *side) describe(name string) outcome {
	info, err := s.Lstat(s.ctx, name)
	text := infoOf(info, err) + "\n"
	switch {
	case err != nil:
		return text
	case info.Mode().IsRegular():
		return text + dataOf(s.ReadFile(s.ctx, name)) + "\n"
	case !info.IsDir():
		return text + valueOf(s.Readlink(s.ctx, name)) + "\n"
	}
	entries, err := s.ReadDir(s.ctx, name)
	for _, entry := range entries {
		text += s.describe(name + "/" + entry.Name())
	}
	return text + kindOf(err) + "\n"
}
