package fusefs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// LookupCache says which results of looking up a name are kept, as lookupcache= does in nfs(5).
type LookupCache int

const (
	// LookupAll keeps the names that exist and those that do not.
	LookupAll LookupCache = iota
	// LookupPositive keeps only the names that exist.
	LookupPositive
	// LookupNone asks the server each time.
	LookupNone
)

// Config describes a mount. The zero value is usable, and caches no attribute and no name.
type Config struct {
	// Source is the first column of /proc/mounts.
	Source string
	// AllowOther lets in users other than the owner. It usually goes with PerCaller. With either, the kernel checks
	// modes and ACLs before the server does.
	AllowOther bool
	// ReadOnly, Suid, Dev and NoExec are the options ro, suid, dev and noexec of mount(8).
	ReadOnly, Suid, Dev, NoExec bool
	// Sync makes each write stable before it returns.
	Sync bool
	// NoCloseToOpen lets open trust cached attributes. Close still flushes.
	NoCloseToOpen bool
	// NoACL leaves the NFSACL protocol unused.
	NoACL bool
	// LocalFlock and LocalFcntl leave that kind of lock to the kernel, so that the server never learns of it.
	LocalFlock, LocalFcntl bool
	// Attributes are cached for the least time at first, and for up to the most while they do not change.
	FileMin, FileMax, DirMin, DirMax time.Duration
	LookupCache                      LookupCache
	// Credential is the owner's identity. Without PerCaller, calls carry the client's own credential.
	Credential rpc.AuthSys
	// PerCaller makes each request carry the identity of the process that made it.
	PerCaller bool
	// Stats supplies what [ReadStats] returns. It must not wait for the server.
	Stats func() []byte
	// Logger receives the failures that no system call can report. It may be nil.
	Logger *slog.Logger
}

const (
	subtype    = "nfsrdma"
	device     = "/dev/fuse"
	maxRequest = 1 << 20
	// maxBackground bounds the kernel's read-ahead, write-back and releases that are under way.
	maxBackground = 64
)

// A Server serves one mount.
type Server struct {
	fs  *fileSystem
	dir string
	dev string // the mount's device number

	end  sync.Once
	done chan struct{}
	err  error // of the last flush; set before done is closed
}

// Mount mounts client on dir, and returns once the mount is ready. It never closes the client.
func Mount(client *nfs.Client, dir string, config Config) (*Server, error) {
	s, err := mount(client, dir, config)
	if err != nil {
		return nil, fmt.Errorf("mount on %s: %w", dir, err)
	}
	return s, nil
}

func mount(client *nfs.Client, dir string, config Config) (*Server, error) {
	dir, err := mountPoint(dir)
	if err != nil {
		return nil, err
	}
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	fs, err := newFileSystem(client, config)
	if err != nil {
		return nil, err
	}
	kernel, err := attach(fs, dir, fs.mountOptions())
	if err != nil {
		fs.abandon()
		return nil, err
	}
	s := &Server{fs: fs, dir: dir, dev: deviceOf(dir), done: make(chan struct{})}
	go func() {
		kernel.Serve()
		s.finish()
		fs.abandon()
		fs.closeFiles()
		fs.procs.close()
	}()
	if err := kernel.WaitMount(); err != nil {
		return nil, errors.Join(err, s.Unmount())
	}
	widenReadAhead(s.dev)
	return s, nil
}

// mountPoint returns the real path of dir, or the reason why nothing can be mounted there.
func mountPoint(dir string) (string, error) {
	switch info, err := os.Stat(dir); {
	case err != nil:
		return "", errors.Unwrap(err)
	case !info.IsDir():
		return "", syscall.ENOTDIR
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

func (fs *fileSystem) mountOptions() *fuse.MountOptions {
	c := &fs.config
	o := &fuse.MountOptions{
		Name: subtype, FsName: c.Source, AllowOther: c.AllowOther,
		MaxWrite: maxRequest, MaxBackground: maxBackground,
		EnableSymlinkCaching: true,
		EnableLocks:          true,
		EnableAcl:            fs.shared,
		DisableSplice:        true, // The data is in memory already.
		Logger:               slog.NewLogLogger(c.Logger.Handler(), slog.LevelDebug),
	}
	if c.LocalFlock {
		o.DisabledCapabilities |= fuse.CAP_FLOCK_LOCKS
	}
	if c.LocalFcntl {
		o.DisabledCapabilities |= fuse.CAP_POSIX_LOCKS
	}
	for name, set := range map[string]bool{
		"ro": c.ReadOnly, "suid": c.Suid, "dev": c.Dev, "noexec": c.NoExec, "default_permissions": fs.shared,
	} {
		if set {
			o.Options = append(o.Options, name)
		}
	}
	return o
}

// Wait returns once the file system has been unmounted and its files flushed.
func (s *Server) Wait() { <-s.done }

// Unmount unmounts the file system and flushes the files that are open. If it is busy it is detached at once, and
// serves those who still use it for as long as the client does, except that unlinked files are gone. Data that
// could not be made stable is an error. After an unmount from outside, it only returns that error.
func (s *Server) Unmount() error {
	select {
	case <-s.done:
		return s.err
	default:
	}
	// Someone else may have detached it, and dir may even hold another mount by now.
	if deviceOf(s.dir) == s.dev {
		if err := detach(s.dir); err != nil && deviceOf(s.dir) == s.dev {
			return fmt.Errorf("unmount %s: %w", s.dir, err)
		}
	}
	s.finish()
	return s.err
}

func (s *Server) finish() {
	s.end.Do(func() {
		defer close(s.done)
		ctx, cancel := context.WithTimeout(s.fs.ctx, mountTimeout)
		defer cancel()
		defer context.AfterFunc(ctx, s.fs.abandon)() // That frees the kernel's write-back, which has no context.
		s.err = s.fs.flushFiles(ctx)
		s.fs.logLoss(s.err)
		s.fs.removeAllHidden(ctx)
	})
}
