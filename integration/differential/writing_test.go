//go:build guest

package differential

import (
	"os"
	"path"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// waysOfWriting each put 5000 bytes into the empty file "file", and leave it open or mapped as f.
var waysOfWriting = map[string]string{
	"write":     "open f file rw; write f data*5000",
	"append":    "open f file rw,append; write f data*5000",
	"dsync":     "open f file rw,dsync; write f data*5000",
	"direct":    "open f file rw,direct; write f data*5000",
	"sendfile":  "open f file rw; open from source r; sendfile f from 5000",
	"copyrange": "open f file rw; open from source r; copyrange f from 5000",
	"mmap":      "open f file rw; ftruncate f 5000; mmap f 5000; store f 0 data*5000",
	"munmap":    "open f file rw; ftruncate f 5000; mmap f 5000; store f 0 data*5000; munmap f",
	"msync":     "open f file rw; ftruncate f 5000; mmap f 5000; store f 0 data*5000; msync f",
	"closed":    "open f file rw; ftruncate f 5000; mmap f 5000; close f; store f 0 data*5000",
}

func TestAttributesSetAfterWriting(t *testing.T) {
	for name, way := range waysOfWriting {
		t.Run(name, func(t *testing.T) {
			compare(t, shared, func(s *side) {
				a := s.as(alice)
				a.do("put source data*5000")
				for _, c := range []struct{ change, want string }{
					{"utimes file 1000", "mtime=1000."},
					{"chmod file 4555", "file 4555"},
					{"truncate file 9", "size=9"},
				} {
					a.expect(c.want, "put file x*0; %s; %s; close f; munmap f; close from; stat file", way, c.change)
					s.secondClient(alice).do("stat file; cat file")
					a.do("rename file after-%s", c.change[:5])
				}
			})
		})
	}
}

func TestTimesOutOfRange(t *testing.T) {
	compare(t, rootOnly, func(s *side) {
		r := s.as(root)
		r.expect(byVersion("mtime=0.", "mtime=-3600."), "put f data; utimes f -3600; stat f")
		r.expect(byVersion("mtime=4294967295.", "mtime=5000000000."), "utimes f 5000000000; stat f")
		r.do("utimes f 0; stat f; utimes f 2147483648; stat f; utimes f 4294967295; stat f")
	})
}

func TestTruncationToTheSameLength(t *testing.T) {
	compare(t, rootOnly, func(s *side) {
		r := s.as(root)
		r.expect("mtime=5.", "put f data; utimes f 5; truncate f 4; stat f")
		s.excuse(sameLength)
		r.expect("mtime=now", "utimes f 5; open f f rw; ftruncate f 4; close f; stat f")
		r.expect(byVersion("mtime=now", "mtime=5."), "truncate f 0; utimes f 5; open f f rw,trunc; close f; stat f")
		if version4() {
			s.excuse(emptyTrunc)
			r.expect("EACCES", "put f data; open f f r,trunc")
			s.excuse(readOnlyTrunc)
			r.do("put f data")
		}
	})
}

func TestLargeAndSparseFiles(t *testing.T) {
	compare(t, rootOnly.with("rsize=65536,wsize=32768"), func(s *side) {
		r := s.as(root)
		r.expect("2500001 bytes", "put file seven..*2500001; cat file")
		r.do("open f file rw,direct; pwrite f 4095 direct.*1100000; pread f 1 2600000; close f; cat file")
		r.expect("size=5000000003", "open f sparse rw,creat; pwrite f 5000000000 far; fsync f; fstat f")
		r.do("pread f 4999999998 9; pread f 4294967290 9; seekend f; ftruncate f 1")
	})
}

func TestMappings(t *testing.T) {
	compare(t, shared, func(s *side) {
		a, b := s.as(alice), s.as(bob)
		a.do("umask 0; put file data*9000; open f file rw; mmap f 20000; store f 4090 across-pages; pread f 4090 12")
		b.expect("across-pages", "open f file rw; mmap f 9000; load f 4090 12")
		b.do("pwrite f 10 written; store f 8990 bob")
		a.do("load f 10 7; load f 8990 20; store f 9000 past-the-end; msync f; fstat f")
		a.expect("SIGBUS", "load f 12288 1")
		a.do("ftruncate f 100; load f 96 8; load f 4096 1")
		a.do("ftruncate f 9000; load f 4090 12; store f 5000 last; msync f")
		s.secondClient(alice).do("cat file")
		a.expect("EACCES", "open g file r; mmap g 100")
	})
}

// fill takes all the room on the export, until the file "fill" is removed.
func (s *side) fill() {
	f, err := os.Create(path.Join(s.dir, "fill"))
	require.NoError(s.t, err)
	defer f.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = f.Write(block)
	}
	require.ErrorIs(s.t, err, unix.ENOSPC)
}

func TestFullDisk(t *testing.T) {
	for name, c := range map[string]struct{ full, room string }{
		"fsync":  {"open f log w,append; write f lost*9000; fsync f", "write f line; fsync f; close f"},
		"dsync":  {"open f log w,dsync; write f lost*9000", "pwrite f 0 line; close f"},
		"direct": {"open f log w,direct; write f lost*9000", "pwrite f 0 line; close f"},
		"mmap": {"open f log rw; ftruncate f 99; mmap f 99; store f 0 lost; msync f",
			"store f 0 line; msync f; close f"},
		"two": {"open f log w; open g log w; write f lost*9000; fsync f",
			"fsync g; pwrite g 0 line; fsync g; close g; close f"},
	} {
		t.Run(name, func(t *testing.T) {
			compare(t, squashed, func(s *side) {
				a := s.as(alice)
				a.do("put log x*0")
				s.fill()
				a.expect("ENOSPC", "%s", c.full)
				s.server().do("unlink fill")
				a.do("%s; cat log", c.room)
			})
		})
	}
}

func TestFullDiskAtClose(t *testing.T) {
	compare(t, squashed, func(s *side) {
		a := s.as(alice)
		a.do("open f log w,creat")
		s.fill()
		a.expect("ENOSPC", "write f lost*9000; close f")
		s.server().do("unlink fill")
		a.do("append log line")
		s.excuse(errorOnce)
		a.expect(`"line"`, "cat log")
	})
}
