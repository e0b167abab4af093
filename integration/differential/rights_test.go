//go:build guest

package differential

import "testing"

func TestModesAndGroups(t *testing.T) {
	compare(t, shared, func(s *side) {
		a, b, c := s.as(alice), s.as(bob), s.as(carol)
		a.do("mkdir d 770; chown d -1 2000; chmod d 2770; put d/f data; chmod d/f 640; stat d/f")
		b.expect("data", "cat d/f")
		b.expect("EACCES", "append d/f more")
		b.do("chmod d/f 666; chown d/f 1002 -1; utimes d/f now; utimes d/f 5; truncate d/f 0")
		b.do("access d/f 4; access d/f 2")
		b.do("mkdir d/sub 755; stat d/sub; put d/g data; chown d/g -1 3000; chown d/g -1 1003; stat d/g")
		c.expect("EACCES", "stat d/f")
		c.do("cat d/f; ls d; cd d; stat d/missing; unlink d/f; rename d/f f; mkdir d/sub 755")
		a.do("chmod d 711")
		c.do("ls d; stat d/f; stat d/missing; cat d/g")
		a.do("chmod d 744")
		c.do("ls d; stat d/f; cat d/g")
	})
}

// A call has room for 16 supplementary groups, and the server does not learn of the rest.
func TestMoreGroupsThanACallHolds(t *testing.T) {
	dave := user{name: "dave", id: 1004}
	for i := range uint32(20) {
		dave.groups = append(dave.groups, 4001+i)
	}
	compare(t, shared, func(s *side) {
		s.server().do("put near data; chown near 0 4016; chmod near 660; put far data; chown far 0 4017; chmod far 660")
		d := s.as(dave)
		d.expect("data", "access near 6; cat near")
		d.expect("EACCES", "cat far; access far 6")
		s.excuse(localRights)
	})
}

func TestTwoReasonsToRefuse(t *testing.T) {
	compare(t, shared, func(s *side) {
		s.as(root).do("mkdir d 755; put d/f data")
		s.as(alice).expect("ENOTDIR", "unlink d/f; mkdir d/f 755; rmdir d/f")
		s.excuse(refusalFirst)
	})
}

func TestSquashedRootUnlinksADirectoryThatItCannotReach(t *testing.T) {
	compare(t, squashed, func(s *side) {
		s.as(alice).do("mkdir d 700; mkdir d/sub 777; stat d/sub")
		s.as(root).expect("EACCES", "unlink d/sub")
		s.excuse(typeFirst)
	})
}

func TestStickyDirectory(t *testing.T) {
	compare(t, shared, func(s *side) {
		s.as(root).do("mkdir d 777; chmod d 1777")
		s.as(alice).do("put d/f data; chmod d/f 666; mkdir d/sub 777")
		b := s.as(bob)
		b.expect("EPERM", "unlink d/f")
		b.do("rename d/f d/g; put d/g data; rename d/g d/f; rmdir d/sub; append d/f more")
	})
}

// The client's kernel applies fs.protected_hardlinks, and the server does not.
func TestLinkToAnotherUsersFile(t *testing.T) {
	compare(t, shared, func(s *side) {
		s.as(root).do("put f data; put open data; chmod open 666")
		s.as(alice).expect("EPERM", "link open allowed; link f refused")
	})
}

func TestOpenFileOutlivesItsMode(t *testing.T) {
	for _, m := range []setup{shared, aliceOnly} {
		compare(t, m, func(s *side) {
			a := s.as(alice)
			a.expect("EACCES", "open f file rw,creat 0; write f data; fsync f; open g file r")
			a.do("ftruncate f 2; pread f 0 9; write f more; fstat f; close f; truncate file 0")
		})
	}
}

func TestSetIDBits(t *testing.T) {
	compare(t, shared, func(s *side) {
		const direct = "open f f w,direct; write f x; close f"
		r, b := s.as(root), s.as(bob)
		for _, change := range []string{"append f x", "put f x", "truncate f 1", direct} {
			r.expect("6777", "put f data; chmod f 6777; stat f")
			b.do("%s; stat f", change)
		}
		r.do("chmod f 6777; append f x; stat f; chown f 1001 1001; stat f; chmod f 2666; chown f 1002 3000; stat f")
		s.as(alice).do("put g data; chmod g 6755; stat g; chown g -1 -1; stat g")
	})
}

func TestExecution(t *testing.T) {
	compare(t, shared, func(s *side) {
		a := s.as(alice)
		a.do("open from /bin/busybox r; open to true w,creat 700; sendfile to from 9999999; close to")
		a.expect("ok", "exec ./true")
		b := s.as(bob)
		b.expect("EACCES", "exec ./true")
		a.do("chmod true 711")
		b.do("exec ./true; cat true; access true 1")
		a.do("chmod true 644")
		s.as(root).do("exec ./true; access true 1")
	})
}

func TestRootSquash(t *testing.T) {
	for _, m := range []setup{squashed, squashedRoot} {
		compare(t, m, func(s *side) {
			s.server().do("mkdir d 700; put d/f data; put secret data; chmod secret 600; put public data")
			r := s.as(root)
			r.expect("65534:65534", "put f data; stat f")
			r.expect("EACCES", "cat secret")
			r.do("ls d; stat d/f; append public x; truncate public 0")
			r.do("chown f 0 0; chmod public 666; utimes public 5; chmod f 600; cat f; mknull null 666; mkfifo fifo 600")
			s.server().do("mkfifo private 600")
			// The kernel's client of version 4 gives EIO for a FIFO that it has not looked up before.
			r.expect("EACCES", "stat private; open f private rw")
			s.excuse(map[bool]difference{true: localRights, false: specialModes}[m.allowOther])
			for _, step := range []string{"access secret 4", "access public 2", "cd d"} {
				r.expect("EACCES", "%s", step)
				if m.allowOther {
					s.excuse(localRights)
				}
			}
		})
	}
}

// The server lets the user whom root becomes into that user's own files, though their modes seem to keep root out.
func TestSquashedRootOwnsItsFiles(t *testing.T) {
	compare(t, squashed, func(s *side) {
		r := s.as(root)
		r.expect("data", "mkdir d 700; open f d/f rw,creat 600; write f data; close f; cat d/f")
		r.do("chmod d/f 400; utimes d/f 5; setacl d default %s; chmod d 1700; rename d/f d/g; stat d/g", groupACL)
	})
}

func TestCachedFileStaysPrivate(t *testing.T) {
	compare(t, squashed, func(s *side) {
		s.as(alice).do("mkdir d 700; put d/f data; cat d/f; ls d; symlink d/l f; readlink d/l")
		for _, u := range []user{bob, root} {
			p := s.as(u)
			p.expect("EACCES", "cat d/f")
			p.do("stat d/f; ls d; readlink d/l")
		}
	})
}

func TestSpecialFileModes(t *testing.T) {
	compare(t, shared, func(s *side) {
		r, c := s.as(root), s.as(carol)
		r.do("mkfifo fifo 600; mknull null 600; listen socket; open keep fifo rw")
		r.do("stat fifo; stat null; stat socket; ls .")
		c.expect("EPERM", "mknull mine 600")
		for _, mode := range []string{"600", "604", "602", "606"} {
			r.do("chmod fifo %s; chmod null %[1]s; chmod socket %[1]s", mode)
			c.do("open f fifo r; close f; open f fifo w; close f; open f null r; close f; open f null w; close f")
			c.do("connect socket")
		}
		r.do("chmod fifo 600")
		c.expect("EACCES", "open f fifo rw")
		r.expect("EACCES", "chmod fifo 700; access fifo 1")
		s.excuse(specialExec)
	})
}

func TestDirectoryWithoutSearchRight(t *testing.T) {
	compare(t, shared, func(s *side) {
		a := s.as(alice)
		a.expect("EACCES", "mkdir d 600; put d/f data")
		a.expect("EACCES", "access d 2")
		s.excuse(unsearchable)
	})
}

func TestRefusedUserDisturbsNobody(t *testing.T) {
	compare(t, shared, func(s *side) {
		r, inside := s.as(root), s.as(root)
		r.expect("4", "mkdir d 700; mkdir d/work 755; mkdir d/scratch 755; mount d/scratch; put d/scratch/f kept")
		inside.do("cd d/work")
		s.as(carol).expect("EACCES", "ls d/work; ls d/scratch")
		inside.expect("work", "pwd")
		r.expect("kept", "cat d/scratch/f")
		r.do("umount d/scratch")
	})
}

func TestMountInAnotherPIDNamespace(t *testing.T) {
	m := shared
	m.ownPIDNamespace = true
	compare(t, m, func(s *side) {
		s.server().do("put f data; chown f 1001 3000; chmod f 640")
		s.as(alice).do("cat f")
		s.as(carol).do("cat f")
		s.as(bob).expect("data", "cat f")
		s.excuse(pidNamespace)
	})
}

const groupACL = "u::7,g::7,g:3000:7,m::7,o::5"

func TestAccessACL(t *testing.T) {
	onlyOn(t, 3, "version 4 has no NFSACL")
	compare(t, shared, func(s *side) {
		a, b, c := s.as(alice), s.as(bob), s.as(carol)
		a.do("put f data; getacl f access; listxattr f; setacl f access u::6,u:1003:6,g::0,g:3000:0,m::6,o::4")
		a.expect("u:1003:6", "stat f; listxattr f; getxattr f system.posix_acl_access; getacl f access")
		c.expect("4", "access f 2; append f more")
		b.expect("EACCES", "getacl f access; setacl f access u::7,g::7,o::7; rmacl f access; cat f")
		a.do("chmod f 644; getacl f access")
		c.expect("EACCES", "cat f; append f more")
		a.do("rmacl f access; getacl f access; listxattr f; stat f; rmacl f access")
		a.do("setacl f access u::7,g::5,o::0; getacl f access; stat f; setacl f access u::7,u:5:7,g::5,o::0")
		a.do("setacl f default %s; getacl f default; rmacl f default", groupACL)
		a.do("mkfifo fifo 600; setacl fifo access u::6,u:1003:6,g::0,m::6,o::0; mkdir d 700; put d/f data")
		a.do("setacl d access u::7,u:1003:1,g::0,m::7,o::0")
		c.expect("data", "open f fifo rw; ls d; cat d/f")
		b.do("open f fifo rw; cat d/f")
	})
}

func TestDefaultACL(t *testing.T) {
	onlyOn(t, 3, "version 4 has no NFSACL")
	for _, m := range []setup{shared, sharedDisk, aliceOnly} {
		compare(t, m, func(s *side) {
			a := s.as(alice)
			a.do("mkdir d 755; setacl d default %s; getacl d default; getacl d access; listxattr d", groupACL)
			a.expect("file 664", "put d/f data; stat d/f")
			a.do("mkdir d/sub 777; mkfifo d/fifo 666; open f d/excl w,creat,excl 660")
			a.do("symlink d/link f; listen d/socket")
			for _, name := range []string{"f", "sub", "fifo", "excl", "socket"} {
				a.do("stat d/%s; getacl d/%[1]s access; getacl d/%[1]s default", name)
			}
			a.expect("file 644", "rmacl d default; put d/plain data; stat d/plain")
		})
	}
}

func TestNoACL(t *testing.T) {
	onlyOn(t, 3, "version 4 has no NFSACL")
	compare(t, shared.with("noacl"), func(s *side) {
		s.server().do("mkdir d 777; chmod d 777; setacl d default %s", groupACL)
		s.server().do("put f data; setacl f access u::6,u:1003:6,g::0,m::6,o::0")
		a := s.as(alice)
		a.expect("file 644", "put d/f data; stat d/f")
		a.do("getacl f access")
		s.excuse(noACLErrno)
		a.do("getacl d default; listxattr d; setacl d/f access %s; rmacl d/f access; cat f", groupACL)
		s.as(carol).expect("data", "cat f")
	})
}

// The server obeys POSIX ACLs that a client of version 4 can neither read nor set as such.
func TestACLsOfTheServer(t *testing.T) {
	onlyOn(t, 4, "the other scenarios cover version 3")
	compare(t, shared, func(s *side) {
		server, a, c := s.server(), s.as(alice), s.as(carol)
		server.do("mkdir d 777; setacl d default %s; put f data; setacl f access u::6,u:1003:6,g::0,m::6,o::0", groupACL)
		server.do("chmod d 777; mkdir closed 755; put closed/f data; setacl closed access u::7,u:1003:0,g::5,m::5,o::5")
		a.expect("file 664", "put d/f data; stat d/f")
		a.expect("file 644", "put plain data; stat plain")
		a.do("mkdir d/sub 777; stat d/sub; mkfifo d/fifo 666; stat d/fifo; open f d/excl w,creat,excl 660; stat d/excl")
		a.do("getacl f access")
		s.excuse(noACLErrno)
		a.do("getacl d default; listxattr d; setacl d/f access %s; rmacl d/f access; cat f", groupACL)
		c.expect("ENOTSUP", "setacl plain access %s", groupACL)
		s.excuse(aclChangeErrno)
		c.expect("data", "cat f")
		a.expect("data", "ls closed; cat closed/f")
		c.expect("EACCES", "cat closed/f; stat closed/f")
	})
}

func TestModeChangedBySecondClient(t *testing.T) {
	compare(t, shared, func(s *side) {
		other, c := s.secondClient(alice), s.as(carol)
		other.do("mkdir d 700; put d/f data; put f data; chmod f 600")
		c.expect("EACCES", "cat f; ls d; cat d/f")
		awaitTick()
		other.do("chmod f 644; chmod d 755")
		c.expect("data", "cat f; ls d; cat d/f")
		awaitTick()
		other.do("chmod f 600; chmod d 700")
		c.expect("EACCES", "cat f; ls d; cat d/f")
	})
}

func TestACLChangedBySecondClient(t *testing.T) {
	compare(t, shared, func(s *side) {
		other, c := s.secondClient(alice), s.as(carol)
		if version4() { // Only the server can set a POSIX ACL.
			other = s.server()
		}
		other.do("put f data; chmod f 600")
		c.expect("EACCES", "cat f")
		awaitTick()
		other.do("setacl f access u::6,u:1003:4,g::0,m::4,o::0")
		c.expect("data", "cat f")
		awaitTick()
		other.do("setacl f access u::6,u:1003:0,g::0,m::4,o::0")
		c.expect("EACCES", "cat f")
	})
}
