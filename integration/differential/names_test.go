//go:build guest

package differential

import (
	"fmt"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestErrorsOfNames(t *testing.T) {
	compare(t, rootOnly, func(s *side) {
		r := s.as(root)
		r.do("mkdir d 755; mkdir empty 755; put d/f data; put f data; symlink loop loop; symlink dangling made")
		r.expect("ENOTEMPTY", "rmdir d")
		r.do("rename empty d; rename f d; rename d f; rename d d/sub; rename d empty")
		r.do("link empty l; unlink empty; rmdir f")
		r.do("cat loop; open f dangling w,creat,excl; put dangling data; open f dangling r,nofollow; stat f/x; ls f")
		r.do("link f same; rename f same; stat f; mkdir f 755; symlink f x; put caf\xe9 data; ls .")
		r.expect("ENAMETOOLONG", "put %s data; put %[1]sn data", strings.Repeat("n", 255))
		r.do("symlink long %s; stat long; symlink longer %[1]s%[1]s%[1]s%[1]s; stat longer", strings.Repeat("n", 1000))
	})
}

func TestLongListing(t *testing.T) {
	compare(t, rootOnly, func(s *side) {
		for i := range 400 {
			require.NoError(t, os.WriteFile(path.Join(s.dir, fmt.Sprintf("%0*d", 3+i%200, i)), nil, 0o644))
		}
		s.as(root).expect("-:200", "ls .; unlink 000; mkdir new 755; ls .")
	})
}

func TestCallsBeyondTheProtocol(t *testing.T) {
	compare(t, rootOnly, func(s *side) {
		r := s.as(root)
		r.expect("EINVAL", "put a data; put b data; exchange a b")
		r.do("open f a rw; fallocate f 9000; open t . w,tmpfile; setxattr a user.x y; getxattr a user.x; listxattr a")
		r.do("open d a w,append,direct")
		s.excuse(directAppend)
		r.expect("EAGAIN", "flock f ex; open g a rw; flock g ex")
		if version4() {
			r.expect("EBADF", "open h b r; flock h ex")
			r.do("getxattr a %s", nfs4ACLName)
			s.excuse(noNFS4ACL)
		}
	})
}

func TestReadOnlyMount(t *testing.T) {
	compare(t, rootOnly.with("ro"), func(s *side) {
		s.server().do("put f data")
		s.as(root).expect("EROFS", "cat f; access f 2; chmod f 600; unlink f; mkdir d 755; put f other")
	})
}

func TestUnlinkedOpenFile(t *testing.T) {
	for name, removal := range map[string]string{
		"unlink": "unlink d/f", "rename": "put g new; rename g d/f; unlink d/f",
	} {
		t.Run(name, func(t *testing.T) {
			compare(t, shared, func(s *side) {
				a := s.as(alice)
				a.do("mkdir d 755; open f d/f rw,creat; write f one")
				a.expect("onetwo", "%s; write f two; pread f 0 9", removal)
				a.do("fsync f; stat d/f; fchmod f 600; ftruncate f 4; pread f 0 9")
				s.server().expect(hiddenPrefix, "ls d")
				a.do("ls d")
				s.excuse(hiddenNames)
				a.do("fstat f")
				s.excuse(hiddenLinks)
				a.do("rmdir d")
				s.excuse(hiddenRmdir)
				a.do("pread f 0 9; close f")
				eventually(hangLimit, func() bool { return !hasHidden(namesBelow(s.dir)) })
				a.do("mkdir d 755")
				s.excuse(hiddenRmdir)
			})
		})
	}
}

// mountAndRead mounts a path below the scenario's directory, and reads the file f there.
func (s *side) mountAndRead(source, options, want string) {
	m := s.setup.with(options)
	m.export = path.Join(s.dir, source)
	point, err := m.mountPoint()
	result := "refused"
	if err == nil {
		result = readAll(path.Join(point, "f"))
	}
	s.prove(s.record("mount "+source+" ("+options+") and read f", result), want)
}

func TestSourceBelowClosedDirectory(t *testing.T) {
	compare(t, squashed, func(s *side) {
		s.as(alice).do("mkdir closed 750; mkdir closed/home 755; put closed/home/f right")
		s.as(root).expect("EACCES", "cat closed/home/f")
		s.mountAndRead("closed/home", "", byVersion("right", "refused")) // Version 4 has no MOUNT to walk the path for it.
	})
}

func TestSourceThroughSymlink(t *testing.T) {
	compare(t, rootOnly, func(s *side) {
		const elsewhere = "/export/disk/differential-target"
		server := s.server()
		server.do("mkdir d 755; put d/f right; mkdir %s 755; put %[1]s/f right", elsewhere)
		server.do("symlink other %s; symlink up ../../disk/%s", elsewhere, path.Base(elsewhere))
		require.NoError(t, os.Symlink(path.Join(s.dir, "d"), path.Join(s.dir, "absolute")))
		for _, link := range []string{"absolute", "other", "up"} {
			s.mountAndRead(link, "", "right")
		}
		server.do("unlink absolute; unlink %s/f; rmdir %[1]s", elsewhere)
	})
}

// The kernel shows mountproto=udp in /proc/mounts, from where people copy options.
func TestOptionsFromTheMountTable(t *testing.T) {
	compare(t, rootOnly, func(s *side) {
		s.server().do("put f right")
		s.mountAndRead(".", "relatime,namlen=255,hard,sec=sys,"+
			byVersion("mountvers=3,mountproto=udp,local_lock=all", "clientaddr=127.0.0.1,local_lock=none"), "right")
	})
}
