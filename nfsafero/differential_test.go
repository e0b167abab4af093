//go:build linux

package nfsafero_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/afero"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/nfsafero"
)

// A side is one of the two file systems. Both draw the same random numbers for as long as they agree.
type side struct {
	afero.Fs
	random *rand.Rand
}

func pick[T any](s side, choices ...T) T { return choices[s.random.IntN(len(choices))] }

func (s side) name() string {
	return pick(s, "a", "b", "c", "d", "e", "a/a", "a/b", "b/a", "a/b/c", "./c")
}

func (s side) size() int { return pick(s, 0, 1, 100, 5000, 70_000) }

func (s side) data() []byte {
	data := make([]byte, s.size())
	_, _ = rand.NewChaCha8([32]byte{byte(s.random.Uint32())}).Read(data)
	return data
}

// describe gives all that both sides must agree on in a result.
func describe(results ...any) string {
	for i, result := range results {
		switch r := result.(type) {
		case error:
			results[i] = describeError(r)
		case []byte:
			results[i] = fmt.Sprintf("%d bytes %.4x", len(r), sha256.Sum256(r))
		case fs.FileInfo:
			results[i] = describeInfo(r)
		}
	}
	return fmt.Sprintln(results...)
}

func describeInfo(info fs.FileInfo) string {
	if info.IsDir() {
		return fmt.Sprint(info.Name(), " ", info.Mode())
	}
	return fmt.Sprint(info.Name(), " ", info.Mode(), " ", info.Size())
}

// describeError looks no deeper than os.IsNotExist does.
func describeError(err error) string {
	inner := errors.Unwrap(err)
	if errno, ok := inner.(syscall.Errno); ok { //nolint:errorlint // The errno must be bare.
		return fmt.Sprintf("%T: %v", err, errno)
	}
	return fmt.Sprintf("EOF %t, closed %t", err == io.EOF, errors.Is(err, fs.ErrClosed)) //nolint:errorlint // So must io.EOF.
}

var pathOperations = map[string]func(side) string{
	"Mkdir":     func(s side) string { return describe(s.Mkdir(s.name(), pick[fs.FileMode](s, 0o777, 0o700))) },
	"MkdirAll":  func(s side) string { return describe(s.MkdirAll(s.name(), 0o777)) },
	"Remove":    func(s side) string { return describe(s.Remove(s.name())) },
	"RemoveAll": func(s side) string { return describe(s.RemoveAll(s.name())) },
	"Rename":    func(s side) string { return describe(s.Rename(s.name(), s.name())) },
	"Stat":      func(s side) string { return describe(s.Stat(s.name())) },
	"Chmod":     func(s side) string { return describe(s.Chmod(s.name(), pick[fs.FileMode](s, 0o777, 0o710))) },
	"Chown":     func(s side) string { return describe(s.Chown(s.name(), -1, -1)) },
	"Lstat":     func(s side) string { return describe(s.Fs.(afero.Lstater).LstatIfPossible(s.name())) },
	"Readlink":  func(s side) string { return describe(s.Fs.(afero.LinkReader).ReadlinkIfPossible(s.name())) },
	"Symlink":   func(s side) string { return describe(s.Fs.(afero.Linker).SymlinkIfPossible(s.name(), s.name())) },
	"ReadFile":  func(s side) string { return describe(afero.ReadFile(s.Fs, s.name())) },
	"WriteFile": func(s side) string { return describe(afero.WriteFile(s.Fs, s.name(), s.data(), 0o666)) },
	"Exists":    func(s side) string { return describe(afero.Exists(s.Fs, s.name())) },
	"Glob":      func(s side) string { return describe(afero.Glob(s.Fs, pick(s, "*", "*/*", "[ab]/?"))) },
	"WriteReader": func(s side) string {
		return describe(afero.WriteReader(s.Fs, s.name(), io.LimitReader(strings.NewReader("some text"), 6)))
	},
	"Chtimes": func(s side) string {
		name, when := s.name(), time.Unix(s.random.Int64N(1e9), 0)
		if err := s.Chtimes(name, when, when); err != nil {
			return describe(err)
		}
		info, err := s.Stat(name)
		return describe(err, err == nil && info.ModTime().Equal(when))
	},
	"Walk":     side.walk,
	"OpenFile": side.useFile,
	"Readdir":  side.list,
}

var fileOperations = []func(side, afero.File) string{
	func(_ side, f afero.File) string { return describe("Stat", describe(f.Stat())) },
	func(_ side, f afero.File) string { return describe("Sync", f.Sync()) },
	func(s side, f afero.File) string { return describe("Truncate", f.Truncate(int64(s.size()))) },
	func(s side, f afero.File) string { return describe("Write", describe(f.Write(s.data()))) },
	func(_ side, f afero.File) string { return describe("WriteString", describe(f.WriteString("text"))) },
	func(s side, f afero.File) string {
		return describe("WriteAt", describe(f.WriteAt(s.data(), int64(s.size()))))
	},
	func(s side, f afero.File) string {
		return describe("Seek", describe(f.Seek(int64(s.size()-50), s.random.IntN(3))))
	},
	func(s side, f afero.File) string {
		p := make([]byte, s.size())
		n, err := io.ReadFull(f, p)
		return describe("Read", p[:n], err)
	},
	func(s side, f afero.File) string {
		p := make([]byte, s.size())
		n, err := f.ReadAt(p, int64(s.size()))
		return describe("ReadAt", p[:n], err)
	},
}

// useFile goes on after it has closed the file. It closes it before any name changes, since NFS keeps no removed file.
func (s side) useFile() string {
	name := s.name()
	flag := pick(s, os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR) | pick(s, 0, 0, os.O_APPEND) |
		pick(s, 0, os.O_CREATE, os.O_CREATE, os.O_CREATE|os.O_EXCL, os.O_CREATE|os.O_TRUNC)
	f, err := s.OpenFile(name, flag, 0o666)
	if err != nil {
		return describe(name, flag, f == nil, err)
	}
	log := describe(name, flag, f.Name())
	if isDir, _ := afero.IsDir(s.Fs, name); !isDir { // The offsets of a directory differ between local file systems.
		for range 12 {
			log += pick(s, fileOperations...)(s, f)
		}
	}
	return log + describe(f.Close(), pick(s, fileOperations...)(s, f), f.Close())
}

// list reads a directory in pages, to beyond its end. The order of the entries is each file system's own.
func (s side) list() string {
	f, err := s.Open(pick(s, ".", s.name()))
	if err != nil {
		return describe(err)
	}
	defer f.Close()
	var log string
	var entries []string
	n, namesOnly := pick(s, -1, 0, 1, 2), pick(s, true, false)
	for range 8 {
		var page []string
		if namesOnly {
			page, err = f.Readdirnames(n)
		} else {
			var infos []fs.FileInfo
			infos, err = f.Readdir(n)
			for _, info := range infos {
				page = append(page, describeInfo(info))
			}
		}
		log, entries = log+describe(len(page), err), append(entries, page...)
	}
	slices.Sort(entries)
	return log + describe(entries)
}

func (s side) walk() (log string) {
	err := afero.Walk(s.Fs, ".", func(name string, info fs.FileInfo, err error) error {
		if log += describe(name, info, err); err == nil && info.Mode().IsRegular() {
			log += describe(afero.ReadFile(s.Fs, name))
		}
		return err
	})
	return log + describe(err)
}

func TestRandomOperationsGoAsOnOsFs(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	var names []string
	for name := range pathOperations {
		names = append(names, name)
	}
	names = append(names, "OpenFile", "OpenFile", "OpenFile")
	slices.Sort(names)

	forEachVersion(t, func(t *testing.T, client *nfs.Client) {
		var seen strings.Builder
		for seed := range uint64(20) {
			// The base has one path on both sides, since BasePathFs writes it into the targets of links.
			base := path.Join(t.TempDir(), "base")
			newSide := func(fsys afero.Fs) side {
				require.NoError(t, fsys.MkdirAll(base, 0o755))
				return side{afero.NewBasePathFs(fsys, base), rand.New(rand.NewPCG(seed, 0))}
			}
			local, remote := newSide(afero.NewOsFs()), newSide(nfsafero.New(t.Context(), client))
			for step := range 100 {
				name := pick(local, names...)
				want, got := pathOperations[name](local), pathOperations[pick(remote, names...)](remote)
				require.Equal(t, want, got, "seed %d, step %d: %s", seed, step, name)
				seen.WriteString(want)
			}
			require.Equal(t, local.walk(), remote.walk(), "seed %d", seed)
		}
		for _, errno := range []syscall.Errno{syscall.ENOENT, syscall.EEXIST, syscall.ENOTDIR, syscall.EISDIR, syscall.ENOTEMPTY, syscall.EBADF} {
			assert.Positive(t, strings.Count(seen.String(), errno.Error()), "no operation failed with %q", errno)
		}
	})
}
