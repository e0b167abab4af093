package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/fusefs"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

const (
	mountOperands = "SERVER:/EXPORT DIR"
	mountHelp     = `Mounts an NFS export on DIR through FUSE, over RDMA. It returns once DIR is
ready, and serves it in the background until umount, fusermount3 -u or SIGTERM.
Linked as /sbin/mount.nfsrdma, it is the helper for "mount -t nfsrdma" and fstab.

Locks are local to this machine with NFS version 3. With vers=4 they are taken
on the server, so that other clients see them.

The commands other than stats need no mount, and no FUSE.`
)

// The exit statuses of mount(8), beside 1 for an incorrect invocation.
const (
	statusSystemError  = 2
	statusMountFailure = 32
)

// A statusError is an error with an exit status of its own.
type statusError struct {
	error
	status int
}

func (e statusError) Unwrap() error { return e.error }

type mountFlags struct {
	foreground, sloppy, fake, verbose, version bool
	// detach marks the process that startDaemon starts.
	detach bool
}

// arguments returns the command line. Under a mount helper's name, the first operand is never a command.
func arguments(argv []string) []string {
	if strings.HasPrefix(filepath.Base(argv[0]), "mount.") {
		return append([]string{"mount"}, argv[1:]...)
	}
	return argv[1:]
}

func (a *app) mountCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "mount " + mountOperands, Long: mountHelp, Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if a.mountFlags.version {
				return a.printVersion()
			}
			return a.runMount(cmd, args)
		},
	}
	a.addMountFlags(cmd)
	return cmd
}

func (a *app) addMountFlags(cmd *cobra.Command) {
	flags, f := cmd.Flags(), &a.mountFlags
	flags.BoolVar(&f.foreground, "foreground", false, "stay until DIR is unmounted, and log to standard error")
	flags.BoolVarP(&f.sloppy, "sloppy", "s", false, "skip unknown mount options")
	flags.BoolVarP(&f.fake, "fake", "f", false, "check the source, the options and DIR, but do not mount")
	flags.BoolP("no-mtab", "n", false, "accepted for mount(8); /etc/mtab is never written")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "say what is mounted, and how")
	flags.BoolVarP(&f.version, "version", "V", false, "print the version, and mount nothing")
	flags.BoolVar(&f.detach, "detach", false, "")
	flags.Lookup("detach").Hidden = true
}

// A mountRequest is the checked operands and options of a mount command.
type mountRequest struct {
	endpoint
	operand string
	dir     string // Absolute, and without symbolic links.
}

func (a *app) runMount(cmd *cobra.Command, args []string) error {
	if err := operands(2, 2)(cmd, args); err != nil {
		return err
	}
	e, err := a.endpoint(args[0])
	if err != nil {
		return err
	}
	if o := e.options; o.FUSE.AllowOther && (o.UID != nil || o.GID != nil) {
		return errors.New("allow_other sends each caller's own credentials, so it cannot go with uid= or gid=")
	}
	err = a.mount(cmd.Context(), mountRequest{endpoint: e, operand: args[0]}, args[1])
	if _, has := errors.AsType[statusError](err); err != nil && !has {
		return statusError{err, statusMountFailure}
	}
	return err
}

func (a *app) mount(ctx context.Context, r mountRequest, dir string) (err error) {
	f := a.mountFlags
	if r.dir, err = mountPoint(dir, r.operand); err != nil {
		return err
	}
	if f.fake {
		if f.verbose {
			a.say("would mount %s on %s, from %s", r.operand, r.dir, r.address())
		}
		return nil
	}
	if !f.foreground && !f.detach {
		return a.startDaemon(ctx, r)
	}
	if f.detach {
		if err := checkDaemonOutput(r.options); err != nil {
			return err
		}
	}
	log, err := a.openLog(r.options.FUSE.LogFile)
	if err != nil {
		return err
	}
	return a.serveMount(ctx, r, log)
}

// serveMount mounts, and returns once the file system is unmounted and flushed.
func (a *app) serveMount(ctx context.Context, r mountRequest, log *mountLog) error {
	logger := log.With("dir", r.dir)
	r.options.Logger = logger
	client, err := nfsrdma.Mount(ctx, r.operand, r.options)
	if err != nil {
		return err
	}
	server, err := fusefs.Mount(client, r.dir, r.config(ctx, client, logger))
	if err != nil {
		_ = client.Close() // Nothing was written.
		return fmt.Errorf("cannot %w", err)
	}
	holdsData.Store(true)
	a.runsUntilStopped = ctx.Err() == nil
	if a.mountFlags.verbose {
		a.say("mounted %s on %s, %s", r.operand, r.dir, r.report(client).summary())
	}
	if a.mountFlags.detach && a.runsUntilStopped {
		err = detach(log)
	}
	if err == nil {
		logger.Info("mounted", "source", r.operand)
		if paths := r.report(client).Paths; len(paths) > 1 {
			for _, p := range paths {
				logger.Info("path", "state", describePath(p))
			}
		}
		waitForUnmount(ctx, server)
	}
	if err = errors.Join(err, server.Unmount(), client.Close()); err != nil {
		logger.Error("unmounted with an error", "error", err)
		return fmt.Errorf("while unmounting '%s': %w", r.dir, err)
	}
	logger.Info("unmounted")
	return nil
}

// waitForUnmount returns when the file system is unmounted or ctx ends. In the second case it does not wait for the
// FUSE server, because a busy file system may outlast the process.
func waitForUnmount(ctx context.Context, server *fusefs.Server) {
	ctx, unmounted := context.WithCancel(ctx)
	go func() {
		server.Wait()
		unmounted()
	}()
	<-ctx.Done()
}

func (r mountRequest) config(ctx context.Context, client *nfs.Client, logger *slog.Logger) fusefs.Config {
	o := r.options.FUSE
	config := fusefs.Config{
		Source: r.operand, AllowOther: o.AllowOther, ReadOnly: r.options.ReadOnly,
		Suid: o.Suid, Dev: o.Dev, NoExec: o.NoExec,
		Sync: r.options.Sync || o.NoAttributeCache, NoCloseToOpen: o.NoCloseToOpen, NoACL: o.NoACL,
		LookupCache: map[nfsrdma.LookupCache]fusefs.LookupCache{
			nfsrdma.LookupAll: fusefs.LookupAll, nfsrdma.LookupPositive: fusefs.LookupPositive,
			nfsrdma.LookupNone: fusefs.LookupNone,
		}[o.LookupCache],
		Credential: r.options.Identity(),
		PerCaller:  o.AllowOther && client.Credential(ctx).Flavor() == rpc.FlavorSys,
		Stats:      func() []byte { return r.report(client).encode() },
		Logger:     logger,
	}
	config.FileMin, config.FileMax, config.DirMin, config.DirMax = o.CacheTimes()
	config.LocalFlock, config.LocalFcntl = localLocks(&o)
	return config
}

// localLocks reports which kinds of lock the options keep on this machine.
func localLocks(o *nfsrdma.FUSEOptions) (flock, fcntl bool) {
	if o.Locking != nfsrdma.LockingByVersion {
		return o.Locking == nfsrdma.LockingLocal, o.Locking == nfsrdma.LockingLocal
	}
	return o.LocalFlock, o.LocalFcntl
}

// mountPoint checks that source can be mounted on dir, and returns the name that the kernel knows dir by.
func mountPoint(dir, source string) (string, error) {
	report, reportErr := readReport(dir)
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("mount point '%s' does not exist", dir)
	case errors.Is(err, syscall.ENOTCONN), errors.Is(reportErr, syscall.ENOTCONN): // The kernel may answer stat itself.
		return "", fmt.Errorf("mount point '%s' holds a mount whose process has died; unmount it first", dir)
	case err != nil:
		return "", cannot("use mount point", dir, err)
	case !info.IsDir():
		return "", fmt.Errorf("mount point '%s' is not a directory", dir)
	}
	resolved, err := resolve(dir)
	if err != nil {
		return "", cannot("use mount point", dir, err)
	}
	if reportErr == nil && report.Dir == resolved && report.Source == source {
		return "", fmt.Errorf("%s is already mounted on '%s'", source, dir)
	}
	return resolved, nil
}

// resolve returns dir as an absolute path without symbolic links. It does not clean dir first, since ".." after a
// symbolic link is the parent of the link's target.
func resolve(dir string) (string, error) {
	if !filepath.IsAbs(dir) {
		current, err := os.Getwd()
		if err != nil {
			return "", err
		}
		dir = current + "/" + dir
	}
	return filepath.EvalSymlinks(dir)
}
