//go:build guest

package differential

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"runtime/debug"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The state of a worker. Steps refer to descriptors and mappings by names of their own choice.
var (
	descriptors = map[string]int{}
	mappings    = map[string][]byte{}
	handled     = make(chan os.Signal, 1)
)

// serveSteps is a worker's main function. It answers each line of its input with one line.
func serveSteps() {
	debug.SetPanicOnFault(true)
	signal.Notify(handled, unix.SIGUSR1) // Go installs its handlers with SA_RESTART.
	// Go handles SIGTERM too, but scenarios need a signal other than SIGKILL that is fatal at once.
	var defaultAction [4]uint64
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTERM),
		uintptr(unsafe.Pointer(&defaultAction)), 0, 8, 0, 0)
	if errno != 0 {
		log.Fatal(errno)
	}
	reset()
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(take(strings.Fields(lines.Text())))
	}
}

func take(step []string) (result string) {
	defer func() {
		if r := recover(); r != nil {
			if _, fault := r.(interface{ Addr() uintptr }); !fault {
				panic(fmt.Sprint(step, ": ", r))
			}
			result = "SIGBUS"
		}
	}()
	return calls[step[0]](step[1:])
}

func reset() string {
	for _, m := range mappings {
		_ = unix.Munmap(m) // A scenario that cares for these results takes the steps itself.
	}
	for _, fd := range descriptors {
		_ = unix.Close(fd)
	}
	clear(mappings)
	clear(descriptors)
	unix.Umask(0o022)
	return status(unix.Chdir("/"))
}

// status gives "ok" or the name of an errno.
func status(err error) string { return outcome("ok", err) }

func outcome(value string, err error) string {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return unix.ErrnoName(errno)
	} else if err != nil {
		return err.Error()
	}
	return value
}

func count(n int, err error) string { return outcome(strconv.Itoa(n), err) }

// operands are the words of a step after the first. A malformed one is a mistake in a scenario, and panics.
type operands []string

func parse(word string, base int) int64 {
	n, err := strconv.ParseInt(word, base, 64)
	if err != nil {
		panic(err)
	}
	return n
}

func (o operands) offset(i int) int64 { return parse(o[i], 10) }
func (o operands) number(i int) int   { return int(o.offset(i)) }
func (o operands) mode(i int) uint32  { return uint32(parse(o[i], 8)) }

func (o operands) fd(i int) int {
	if fd, ok := descriptors[o[i]]; ok {
		return fd
	}
	return -1
}

// data reads "text" as itself, and "text*N" as text repeated to a length of N.
func (o operands) data(i int) []byte {
	text, length, repeated := strings.Cut(o[i], "*")
	if !repeated {
		return []byte(text)
	}
	n := int(parse(length, 10))
	return bytes.Repeat([]byte(text), n/len(text)+1)[:n]
}

var openFlags = map[string]int{
	"r": unix.O_RDONLY, "w": unix.O_WRONLY, "rw": unix.O_RDWR, "creat": unix.O_CREAT, "excl": unix.O_EXCL,
	"trunc": unix.O_TRUNC, "append": unix.O_APPEND, "sync": unix.O_SYNC, "dsync": unix.O_DSYNC,
	"direct": unix.O_DIRECT, "nofollow": unix.O_NOFOLLOW, "directory": unix.O_DIRECTORY, "tmpfile": unix.O_TMPFILE,
}

// flags reads a list such as "w,creat". O_NONBLOCK is always there, so that opening a FIFO does not wait.
func (o operands) flags(i int) int {
	flags := unix.O_NONBLOCK
	for name := range strings.SplitSeq(o[i], ",") {
		flag, ok := openFlags[name]
		if !ok {
			panic("no such flag: " + name)
		}
		flags |= flag
	}
	return flags
}

// times reads seconds since 1970, or "now", as both the access and the modification time.
func (o operands) times(i int) []unix.Timespec {
	t := unix.Timespec{Nsec: unix.UTIME_NOW}
	if o[i] != "now" {
		t = unix.Timespec{Sec: o.offset(i), Nsec: 123456789}
	}
	return []unix.Timespec{t, t}
}
