package nfsrdma

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/nfsrdma/nfsrdma/internal/mountd"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// maxLinks is the most symbolic links that a source's path may pass through, as on Linux.
const maxLinks = 40

// A pathResolver finds what a source's path means on the server, for the part of it that MOUNT has not resolved.
// A client cannot do that itself, because it takes its own root for the server's when it follows a symbolic link.
// The resolver rewrites the mounter's target, and mounts another directory when the target leaves the mounted one.
type pathResolver struct {
	*mounter
	ip        netip.Addr
	address   netip.AddrPort // address is where NFS listens.
	transport rpc.Transport
	mounted   *mountd.Mount // mounted is nil in version 4.

	// pending is the rest of the path after the target. It starts with "..", which can be applied by name only once
	// the target is known to hold no link.
	pending string
	links   int // links counts the symbolic links that have been followed.
	// anonymous says that a walk in version 4 has entered an export which takes only AUTH_NONE.
	anonymous bool
}

// A walkResult says why a walk from the mounted directory to the target ended.
type walkResult uint8

const (
	walkDone      walkResult = iota // The target needs no more work. If it is missing, the client will say so.
	newTarget                       // A link or ".." has changed the target.
	mountIsFile                     // What MNT gave is not a directory.
	searchRefused                   // A directory on the way may not be searched.
)

// resolve returns once no link lies between the mounted directory and the target, or no lookup can go further.
func (r *pathResolver) resolve(ctx context.Context) *Error {
	if rest, _ := mountd.Below(r.mounted.Dir, r.target); rest == "" && !r.mayBeFile() {
		return nil
	}
	for {
		result, at, err := r.walk(ctx)
		if err != nil {
			return failure(StageNFS, r.address, err, firstCallHint(err))
		}
		var failed *Error
		switch {
		case result == mountIsFile:
			failed = r.remount(ctx, path.Dir(r.target))
		case result == newTarget:
			if export, found := mountd.FindExport(r.mounted.Exports, r.target); !found || export != r.mounted.Dir {
				failed = r.remount(ctx, r.target)
			}
		case result == searchRefused && r.mountBehind(ctx, at):
		default:
			r.target = strings.TrimSuffix(r.target+"/"+r.pending, "/")
			return nil
		}
		if failed != nil {
			return failed
		}
	}
}

// mayBeFile reports whether nothing shows yet that what was mounted is a directory. Linux lets MNT name a file.
func (r *pathResolver) mayBeFile() bool {
	return !slices.Contains(r.mounted.Exports, r.mounted.Dir) && r.mounted.Dir != "/"
}

// remount unmounts, and then mounts a directory that holds within.
func (r *pathResolver) remount(ctx context.Context, within string) *Error {
	r.mounted.Unmount()
	mounted, failed := r.mountExport(ctx, within)
	if failed == nil {
		r.mounted = mounted
	}
	return failed
}

// mountBehind switches to dir, whose parent may not be searched, if dir is a directory that MNT accepts.
// MOUNT looks a path up as the server's root, so it passes directories that are closed to this user.
func (r *pathResolver) mountBehind(ctx context.Context, dir string) bool {
	mounted, failed := r.askMountd(ctx, func(c *mountd.Client) (*mountd.Mount, error) { return c.Mount(ctx, dir) })
	if failed != nil {
		return false
	}
	isDir := false
	err := r.withHandles(ctx, mounted, func(ctx context.Context, handles nfs.Handles) error {
		attr, err := handles.Getattr(ctx, handles.Root())
		isDir = attr.Mode.IsDir()
		return err
	})
	if err != nil || !isDir {
		mounted.Unmount()
		return false
	}
	r.mounted.Unmount()
	r.mounted = mounted
	return true
}

// walk looks up the names from the mounted directory to the target. With searchRefused, at is the refused path.
func (r *pathResolver) walk(ctx context.Context) (result walkResult, at string, err error) {
	err = r.withHandles(ctx, r.mounted, func(ctx context.Context, handles nfs.Handles) error {
		if r.mayBeFile() && r.mounted.Dir == r.target {
			attr, err := handles.Getattr(ctx, handles.Root())
			switch {
			case err != nil:
				return err
			case !attr.Mode.IsDir() && r.descend:
				return &fs.PathError{Op: "mount", Path: r.target, Err: syscall.ENOTDIR}
			case !attr.Mode.IsDir():
				result = mountIsFile
				return nil
			}
		}
		result, at, err = r.lookUpNames(ctx, handles, r.mounted.Dir, func(string, nfs.Node) {})
		return err
	})
	return result, at, err
}

// lookUpNames goes from the root of handles, whose path is from, to the target. It tells enter of each directory.
func (r *pathResolver) lookUpNames(ctx context.Context, handles nfs.Handles, from string, enter func(at string, dir nfs.Node),
) (result walkResult, at string, err error) {
	at, dir := path.Clean("/"+from), handles.Root()
	for rest, _ := mountd.Below(at, r.target); rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		at = path.Join(at, name)
		node, err := r.lookUp(ctx, handles, nfs.Name{Dir: dir, Base: name})
		_, refused := errors.AsType[nfs.Status](err)
		switch {
		case r.mounted == nil && closesExport(err):
			return walkDone, "", &fs.PathError{Op: "mount", Path: at, Err: err}
		case refused && errors.Is(err, syscall.EACCES):
			return searchRefused, at, nil
		case refused, errors.Is(err, syscall.ENAMETOOLONG):
			return walkDone, "", nil
		case err != nil:
			return walkDone, "", err
		case node.Attr.Mode&fs.ModeSymlink != 0 && (r.followLast || rest != "" || r.pending != ""):
			return newTarget, "", r.follow(ctx, handles, node.Handle, at, rest)
		case !node.Attr.Mode.IsDir():
			return walkDone, "", nil
		}
		dir = node.Handle
		enter(at, node)
	}
	if r.pending == "" {
		return walkDone, "", nil
	}
	r.retarget(at, r.pending)
	return newTarget, "", nil
}

// follow replaces a link in the target by the link's text. at is the path of the link, and rest is what follows it.
func (r *pathResolver) follow(ctx context.Context, handles nfs.Handles, link nfs.Handle, at, rest string) error {
	if r.links++; r.links > maxLinks {
		return &fs.PathError{Op: "mount", Path: at, Err: syscall.ELOOP}
	}
	if r.anonymous {
		ctx = nfs.WithCredential(ctx, rpc.Credential{})
	}
	text, err := handles.Readlink(ctx, link)
	if err != nil {
		return &fs.PathError{Op: "readlink", Path: at, Err: err}
	}
	dir := path.Dir(at)
	if path.IsAbs(text) {
		dir = "/"
	}
	r.retarget(dir, text+"/"+rest+"/"+r.pending)
	return nil
}

// retarget sets the target to relative, as seen from dir, which holds no link. Any name in relative may be a link,
// so the target ends before the first ".." that follows a name.
func (r *pathResolver) retarget(dir, relative string) {
	names := strings.Split(relative, "/")
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" || name == "." })
	for len(names) > 0 && names[0] == ".." {
		dir, names = path.Dir(dir), names[1:]
	}
	end := slices.Index(names, "..")
	if end < 0 {
		end = len(names)
	}
	r.target, r.pending = path.Join(dir, path.Join(names[:end]...)), strings.Join(names[end:], "/")
}

// withHandles runs use, for the time of one stage, on a client whose root is mounted. The transport stays open.
func (r *pathResolver) withHandles(
	ctx context.Context, mounted *mountd.Mount, use func(context.Context, nfs.Handles) error,
) error {
	root, err := nfs.NewHandle(mounted.Handle)
	if err != nil {
		return err
	}
	credential, err := chooseCredential(r.options.Security, mounted.Server.Credential, mounted.Flavors)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, r.env.stageLimit)
	defer cancel()
	client, err := nfs.NewClient(ctx, borrowedTransport{r.transport}, root, nfs.Config{Credential: credential})
	if err != nil {
		return err
	}
	defer client.Close()
	return use(ctx, client.Handles())
}

// A borrowedTransport outlives the client that uses it.
type borrowedTransport struct{ rpc.Transport }

func (borrowedTransport) Close() error { return nil }
