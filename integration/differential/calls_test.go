//go:build guest

package differential

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// calls has a function for the first word of each step. None of them tries again after EINTR.
var calls = map[string]func(operands) string{
	"reset":   func(operands) string { return reset() },
	"umask":   func(o operands) string { unix.Umask(int(o.mode(0))); return "ok" },
	"cd":      func(o operands) string { return status(unix.Chdir(o[0])) },
	"pwd":     func(operands) string { dir, err := unix.Getwd(); return outcome(path.Base(dir), err) },
	"exec":    func(o operands) string { return status(exec.Command(o[0]).Run()) },
	"mount":   func(o operands) string { return status(unix.Mount("tmpfs", o[0], "tmpfs", 0, "")) },
	"umount":  func(o operands) string { return status(unix.Unmount(o[0], 0)) },
	"handled": awaitHandler,

	// These take a path first.
	"mkdir":    func(o operands) string { return status(unix.Mkdir(o[0], o.mode(1))) },
	"rmdir":    func(o operands) string { return status(unix.Rmdir(o[0])) },
	"unlink":   func(o operands) string { return status(unix.Unlink(o[0])) },
	"rename":   func(o operands) string { return status(unix.Rename(o[0], o[1])) },
	"link":     func(o operands) string { return status(unix.Link(o[0], o[1])) },
	"symlink":  func(o operands) string { return status(unix.Symlink(o[1], o[0])) },
	"readlink": func(o operands) string { return outcome(os.Readlink(o[0])) },
	"mkfifo":   func(o operands) string { return status(unix.Mkfifo(o[0], o.mode(1))) },
	"mknull":   func(o operands) string { return status(unix.Mknod(o[0], unix.S_IFCHR|o.mode(1), 1<<8|3)) },
	"chmod":    func(o operands) string { return status(unix.Chmod(o[0], o.mode(1))) },
	"chown":    func(o operands) string { return status(unix.Lchown(o[0], o.number(1), o.number(2))) },
	"utimes":   func(o operands) string { return status(unix.UtimesNano(o[0], o.times(1))) },
	"truncate": func(o operands) string { return status(unix.Truncate(o[0], o.offset(1))) },
	"access":   func(o operands) string { return status(unix.Access(o[0], o.mode(1))) },
	"stat":     func(o operands) string { return describePath(o[0]) },
	"ls":       func(o operands) string { return list(o[0]) },
	"cat":      func(o operands) string { return readAll(o[0]) },
	"peek":     peek,
	"put":      func(o operands) string { return writeAll(o[0], unix.O_TRUNC, o.data(1)) },
	"append":   func(o operands) string { return writeAll(o[0], unix.O_APPEND, o.data(1)) },
	"listen":   listen,
	"connect":  connect,
	"exchange": func(o operands) string {
		return status(unix.Renameat2(unix.AT_FDCWD, o[0], unix.AT_FDCWD, o[1], unix.RENAME_EXCHANGE))
	},

	// These take a path, and then "access" or "default" for an ACL, or else the name of an attribute.
	"getacl":    func(o operands) string { return readACL(o[0], o[1]) },
	"setacl":    func(o operands) string { return status(unix.Setxattr(o[0], aclPrefix+o[1], encodeACL(o[2]), 0)) },
	"rmacl":     func(o operands) string { return status(unix.Removexattr(o[0], aclPrefix+o[1])) },
	"getxattr":  func(o operands) string { return count(unix.Getxattr(o[0], o[1], nil)) },
	"setxattr":  func(o operands) string { return status(unix.Setxattr(o[0], o[1], o.data(2), 0)) },
	"listxattr": listAttributes,

	// These take the name of a descriptor first.
	"open":      open,
	"close":     closeFile,
	"write":     func(o operands) string { return count(unix.Write(o.fd(0), o.data(1))) },
	"pwrite":    func(o operands) string { return count(unix.Pwrite(o.fd(0), o.data(2), o.offset(1))) },
	"pread":     pread,
	"fsync":     func(o operands) string { return status(unix.Fsync(o.fd(0))) },
	"ftruncate": func(o operands) string { return status(unix.Ftruncate(o.fd(0), o.offset(1))) },
	"fallocate": func(o operands) string { return status(unix.Fallocate(o.fd(0), 0, 0, o.offset(1))) },
	"fchmod":    func(o operands) string { return status(unix.Fchmod(o.fd(0), o.mode(1))) },
	"dup":       func(o operands) string { fd, err := unix.Dup(o.fd(0)); descriptors[o[1]] = fd; return status(err) },
	"seekend":   func(o operands) string { n, err := unix.Seek(o.fd(0), 0, unix.SEEK_END); return count(int(n), err) },
	"sendfile":  func(o operands) string { return count(unix.Sendfile(o.fd(0), o.fd(1), new(int64), o.number(2))) },
	"copyrange": func(o operands) string {
		return count(unix.CopyFileRange(o.fd(1), new(int64), o.fd(0), nil, o.number(2), 0))
	},
	"fstat": func(o operands) string {
		var st unix.Stat_t
		err := unix.Fstat(o.fd(0), &st)
		return outcome(describeStat(&st), err)
	},

	// These take a descriptor, and "sh", "ex" or "un". All but flock then take an offset and a length. A final w waits.
	"flock":    func(o operands) string { return status(unix.Flock(o.fd(0), flockTypes[o[1]]|unix.LOCK_NB)) },
	"flockw":   func(o operands) string { return status(unix.Flock(o.fd(0), flockTypes[o[1]])) },
	"setlk":    func(o operands) string { return lockRange(o, unix.F_SETLK) },
	"setlkw":   func(o operands) string { return lockRange(o, unix.F_SETLKW) },
	"getlk":    func(o operands) string { return lockRange(o, unix.F_GETLK) },
	"ofdsetlk": func(o operands) string { return lockRange(o, unix.F_OFD_SETLK) },
	"ofdgetlk": func(o operands) string { return lockRange(o, unix.F_OFD_GETLK) },
	"holder":   holder,

	// A mapping has the name of its descriptor, and is shared.
	"mmap":   mmap,
	"store":  func(o operands) string { return mapped(o, func(m []byte) string { return store(m, o.data(2)) }) },
	"load":   func(o operands) string { return mapped(o, func(m []byte) string { return load(m, o.number(2)) }) },
	"msync":  func(o operands) string { return status(unix.Msync(mappings[o[0]], unix.MS_SYNC)) },
	"munmap": func(o operands) string { defer delete(mappings, o[0]); return status(unix.Munmap(mappings[o[0]])) },
}

// open takes a name for the descriptor, a path, flags and, if it is not 666, a mode.
func open(o operands) string {
	fd, err := unix.Open(o[1], o.flags(2), append(o, "666").mode(3))
	if err == nil {
		descriptors[o[0]] = fd
	}
	return status(err)
}

var (
	flockTypes = map[string]int{"sh": unix.LOCK_SH, "ex": unix.LOCK_EX, "un": unix.LOCK_UN}
	rangeTypes = []string{unix.F_RDLCK: "sh", unix.F_WRLCK: "ex", unix.F_UNLCK: "un"}
)

// lockRange gives, for a command that tests, "free" or the lock that is in the way.
func lockRange(o operands, command int) string {
	l := unix.Flock_t{Type: int16(slices.Index(rangeTypes, o[1])), Start: o.offset(2), Len: o.offset(3)}
	err := unix.FcntlFlock(uintptr(o.fd(0)), command, &l)
	switch {
	case err != nil || command != unix.F_GETLK && command != unix.F_OFD_GETLK:
		return status(err)
	case l.Type == unix.F_UNLCK:
		return "free"
	}
	return fmt.Sprint(rangeTypes[l.Type], " ", l.Start, l.Len)
}

// holder tells whether F_GETLK names a process for the lock that is in the way.
func holder(o operands) string {
	l := unix.Flock_t{Type: int16(slices.Index(rangeTypes, o[1])), Start: o.offset(2), Len: o.offset(3)}
	err := unix.FcntlFlock(uintptr(o.fd(0)), unix.F_GETLK, &l)
	if l.Pid > 0 {
		return outcome("a process", err)
	}
	return outcome(strconv.Itoa(int(l.Pid)), err)
}

func pread(o operands) string {
	buf := make([]byte, o.number(2))
	n, err := unix.Pread(o.fd(0), buf, o.offset(1))
	return outcome(describeBytes(buf[:max(n, 0)]), err)
}

// peek opens a file and reads from it with no delay between the two.
func peek(o operands) string {
	if result := open(operands{o[0], o[0], "r"}); result != "ok" {
		return result
	}
	defer closeFile(o)
	return pread(o)
}

func closeFile(o operands) string {
	defer delete(descriptors, o[0])
	return status(unix.Close(o.fd(0)))
}

func readAll(name string) string {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return status(err)
	}
	defer unix.Close(fd)
	var data []byte
	for buf := make([]byte, 64<<10); ; {
		n, err := unix.Read(fd, buf)
		if n <= 0 {
			return outcome(describeBytes(data), err)
		}
		data = append(data, buf[:n]...)
	}
}

func writeAll(name string, flag int, data []byte) string {
	fd, err := unix.Open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_NONBLOCK|flag, 0o666)
	if err != nil {
		return status(err)
	}
	n, err := unix.Write(fd, data)
	return count(n, cmp.Or(err, unix.Close(fd)))
}

func mmap(o operands) string {
	m, err := unix.Mmap(o.fd(0), 0, o.number(1), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err == nil {
		mappings[o[0]] = m
	}
	return status(err)
}

func mapped(o operands, use func([]byte) string) string {
	if m, ok := mappings[o[0]]; ok {
		return use(m[o.number(1):])
	}
	return "not mapped"
}

func store(m, data []byte) string { return strconv.Itoa(copy(m, data)) }
func load(m []byte, n int) string { return describeBytes(append([]byte(nil), m[:n]...)) }

func listen(o operands) string {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	descriptors[o[0]] = fd
	return status(cmp.Or(err, unix.Bind(fd, &unix.SockaddrUnix{Name: o[0]}), unix.Listen(fd, 16)))
}

func connect(o operands) string {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	defer unix.Close(fd)
	return status(cmp.Or(err, unix.Connect(fd, &unix.SockaddrUnix{Name: o[0]})))
}

func listAttributes(o operands) string {
	buf := make([]byte, 1024)
	n, err := unix.Listxattr(o[0], buf)
	names := strings.ReplaceAll(string(buf[:max(n, 0)]), nfs4ACLName+"\x00", "") // It would meet noNFS4ACL.
	return outcome("["+strings.ReplaceAll(strings.TrimSuffix(names, "\x00"), "\x00", " ")+"]", err)
}

func awaitHandler(operands) string {
	select {
	case <-handled:
		return "ok"
	case <-time.After(hangLimit / 2):
		return "no signal came"
	}
}
