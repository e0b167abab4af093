package fusefs

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// identity returns who the server is to take caller for.
func (fs *fileSystem) identity(caller fuse.Caller) rpc.AuthSys {
	owner := fs.config.Credential
	if caller.Uid == fs.owner && owner.UID != fs.owner {
		return owner // The owner has asked to be someone else.
	}
	return rpc.AuthSys{Machine: owner.Machine, UID: caller.Uid, GID: caller.Gid, Groups: fs.groups(caller)}
}

// groups returns the supplementary groups of caller. FUSE does not pass them on, and a process can change them at
// any time, so they are read each time.
func (fs *fileSystem) groups(caller fuse.Caller) []uint32 {
	if !fs.procs.shows(caller.Pid) {
		fs.warnNamespace.Do(func() {
			fs.config.Logger.Warn("a caller cannot be seen from this process's PID namespace, so its supplementary " +
				"groups do not count; run the mount in the callers' PID namespace, with its /proc")
		})
	}
	return groupsOf(fs.procs.status(caller.Pid), caller.Uid)
}

// A procFS reads about callers in /proc.
type procFS struct {
	// ours is false if /proc belongs to another PID namespace, where a caller's number would be another process's.
	ours bool
	// statuses keeps the status files of recent callers open, since opening one costs more than reading it.
	statuses [16]openStatus
}

type openStatus struct {
	mu   sync.Mutex
	pid  uint32
	file *os.File
	text []byte
}

func newProcFS() *procFS {
	self, _ := os.Readlink("/proc/self")
	return &procFS{ours: self == strconv.Itoa(os.Getpid())}
}

// shows reports whether /proc has the thread. FUSE gives 0 for one outside our PID namespace.
func (p *procFS) shows(pid uint32) bool { return p.ours && pid != 0 }

// status returns the text of /proc/PID/status, or nothing.
func (p *procFS) status(pid uint32) string {
	if !p.shows(pid) {
		return ""
	}
	s := &p.statuses[pid%uint32(len(p.statuses))]
	s.mu.Lock()
	defer s.mu.Unlock()
	// An open file stays with its thread, so it fails once that has ended, even if another has the number by now.
	if s.pid != pid || !s.read() {
		s.file.Close()
		s.pid = pid
		s.file, _ = os.Open(fmt.Sprintf("/proc/%d/status", pid))
		s.read()
	}
	return string(s.text)
}

// read fills s.text anew, and reports whether it could.
func (s *openStatus) read() bool {
	const usual = 4096
	for s.text = slices.Grow(s.text[:0], usual); ; s.text = slices.Grow(s.text, cap(s.text)+1) {
		if n, _ := syscall.Pread(int(s.file.Fd()), s.text[:cap(s.text)], 0); n < cap(s.text) {
			s.text = s.text[:max(n, 0)]
			return n > 0
		}
	}
}

func (p *procFS) close() {
	for i := range p.statuses {
		s := &p.statuses[i]
		s.mu.Lock()
		s.file.Close()
		s.mu.Unlock()
	}
}

// killed reports whether a signal is ending the thread, and whether that could be found out.
func (p *procFS) killed(pid uint32) (killed, visible bool) {
	status := p.status(pid)
	if status == "" {
		return false, false
	}
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return fatalSignalPending(status) || exitsBySignal(string(stat)), true
}

// fatalSignalPending reports whether the text of /proc/PID/status shows a signal that will kill the thread.
func fatalSignalPending(status string) bool {
	set := func(key string) uint64 {
		signals, _ := strconv.ParseUint(strings.TrimSpace(fieldOf(status, key)), 16, 64)
		return signals
	}
	pending := (set("SigPnd") | set("ShdPnd")) &^ (set("SigBlk") | set("SigIgn") | set("SigCgt"))
	if !slices.Equal(numbersOf(status, "TracerPid"), []uint32{0}) { // A debugger can withhold any other signal.
		pending &= signalBit(syscall.SIGKILL)
	}
	for _, harmless := range []syscall.Signal{
		syscall.SIGCHLD, syscall.SIGCONT, syscall.SIGURG, syscall.SIGWINCH,
		syscall.SIGSTOP, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU,
	} {
		pending &^= signalBit(harmless)
	}
	return pending != 0
}

func signalBit(s syscall.Signal) uint64 { return 1 << (s - 1) }

// exitsBySignal reports whether the text of /proc/PID/stat is that of a killed process that is closing its files.
func exitsBySignal(stat string) bool {
	// The numbers of the fields are those of proc_pid_stat(5). The second is a name, and may hold anything.
	const stateField, flagsField, exitCodeField, flagExiting = 3, 9, 52, 4
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= exitCodeField-stateField {
		return false
	}
	flags, _ := strconv.ParseUint(fields[flagsField-stateField], 10, 32)
	code, _ := strconv.ParseUint(fields[exitCodeField-stateField], 10, 32)
	return flags&flagExiting != 0 && syscall.WaitStatus(code).Signaled()
}

// groupsOf returns the supplementary groups in the text of /proc/PID/status, if that is a process of the user.
func groupsOf(status string, uid uint32) []uint32 {
	if !slices.Contains(numbersOf(status, "Uid"), uid) {
		return nil
	}
	return numbersOf(status, "Groups")
}

func numbersOf(status, key string) (numbers []uint32) {
	for field := range strings.FieldsSeq(fieldOf(status, key)) {
		if n, err := strconv.ParseUint(field, 10, 32); err == nil {
			numbers = append(numbers, uint32(n))
		}
	}
	return numbers
}

func fieldOf(status, key string) string {
	_, rest, _ := strings.Cut(status, "\n"+key+":")
	line, _, _ := strings.Cut(rest, "\n")
	return line
}
