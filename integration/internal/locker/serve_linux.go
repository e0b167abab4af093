package locker

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Kind is one of Linux's kinds of lock.
type Kind string

// Flock always covers the whole file, and has no call that tests for a lock.
const (
	Fcntl Kind = "fcntl"
	OFD   Kind = "ofd"
	Flock Kind = "flock"
)

type operation string

const (
	opOpen    operation = "open"
	opClose   operation = "close"
	opLock    operation = "lock"
	opTryLock operation = "trylock"
	opTest    operation = "test"
	opRead    operation = "read"
	opWrite   operation = "write"
	opSync    operation = "sync"
	opExit    operation = "exit"
)

// A message is a request, or the reply to one. Each operation uses only some of the fields.
type message struct {
	Op     operation
	Kind   Kind
	Path   string
	Lock   unix.Flock_t
	Offset int64
	Data   []byte
	Errno  syscall.Errno
}

// The names of the two files.
const (
	requestsName = "requests"
	repliesName  = "replies"
)

// silenceLimit ends either side's wait for the other. Only a failing test waits so long.
const silenceLimit = 2 * time.Minute

// A follower reads a file that another process appends to.
type follower struct{ file *os.File }

func (f follower) Read(p []byte) (int, error) {
	for end := time.Now().Add(silenceLimit); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		if n, err := f.file.Read(p); !errors.Is(err, io.EOF) {
			return n, err
		}
	}
	return 0, fmt.Errorf("nothing came in %s for %v", f.file.Name(), silenceLimit)
}

// Serve is the other process. It carries out the requests that come in dir, until it is told to exit.
func Serve(dir string) error {
	requests, err := os.Open(filepath.Join(dir, requestsName))
	if err != nil {
		return err
	}
	defer requests.Close()
	replies, err := os.OpenFile(filepath.Join(dir, repliesName), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer replies.Close()

	in, out, file := json.NewDecoder(follower{requests}), json.NewEncoder(replies), openFile{fd: -1}
	for {
		var m message
		if err := in.Decode(&m); err != nil || m.Op == opExit {
			return err
		}
		if err := file.do(&m); err != nil && !errors.As(err, &m.Errno) {
			return err
		}
		if err := out.Encode(m); err != nil {
			return err
		}
	}
}

type openFile struct {
	fd   int
	kind Kind
}

var fcntlCommands = map[Kind]map[operation]int{
	Fcntl: {opLock: unix.F_SETLKW, opTryLock: unix.F_SETLK, opTest: unix.F_GETLK},
	OFD:   {opLock: unix.F_OFD_SETLKW, opTryLock: unix.F_OFD_SETLK, opTest: unix.F_OFD_GETLK},
}

var (
	flockTypes = map[int16]int{unix.F_RDLCK: unix.LOCK_SH, unix.F_WRLCK: unix.LOCK_EX, unix.F_UNLCK: unix.LOCK_UN}
	flockFlags = map[operation]int{opTryLock: unix.LOCK_NB}
)

// do carries out m, and leaves the results in it.
func (f *openFile) do(m *message) (err error) {
	var n int
	switch m.Op {
	case opOpen:
		f.kind = m.Kind
		f.fd, err = unix.Open(m.Path, unix.O_RDWR, 0)
	case opClose:
		err, f.fd = unix.Close(f.fd), -1
	case opRead:
		n, err = unix.Pread(f.fd, m.Data, m.Offset)
		m.Data = m.Data[:max(n, 0)]
	case opWrite:
		n, err = unix.Pwrite(f.fd, m.Data, m.Offset)
		m.Data = m.Data[:max(n, 0)]
	case opSync:
		err = unix.Fsync(f.fd)
	default:
		if f.kind == Flock {
			return unix.Flock(f.fd, flockTypes[m.Lock.Type]|flockFlags[m.Op])
		}
		err = unix.FcntlFlock(uintptr(f.fd), fcntlCommands[f.kind][m.Op], &m.Lock)
	}
	return err
}
