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

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// maxLinks is the most symbolic links that a source's path may pass through, as on Linux.
const maxLinks = 40

// A pathResolver finds what a source's path means on the server, for the part of it that MOUNT has not resolved.
// A client cannot do that itself, because it takes its own root for the server's when it follows a symbolic link.
// The resolver rewrites the mounter's target, and replaces its own grant when the target leaves it.
type pathResolver struct {
	*mounter
	ip        netip.Addr
	address   netip.AddrPort // The address of NFS.
	transport rpc.Transport
	grant     *grant

	// pending is the rest of the path after the target. It starts with "..", which can be applied by name only once
	// the target is known to hold no link.
	pending string
	links   int
}

// An obstacle is why a walk from the grant to the target ended.
type obstacle uint8

const (
	noObstacle    obstacle = iota // The target needs no more work. If it is missing, the client will say so.
	newTarget                     // A link or ".." has changed the target.
	grantIsFile                   // The grant is not a directory.
	searchRefused                 // A directory on the way may not be searched.
)

// resolve returns once the target lies below the grant with no link in between, or cannot be looked up any further.
func (r *pathResolver) resolve(ctx context.Context) *Error {
	if rest, _ := below(r.grant.dir, r.target); rest == "" && !r.mayBeFile() {
		return nil
	}
	for {
		met, at, err := r.walk(ctx)
		if err != nil {
			return failure(StageNFS, r.address, err, firstCallHint(err))
		}
		var failed *Error
		switch {
		case met == grantIsFile:
			failed = r.remount(ctx, path.Dir(r.target))
		case met == newTarget:
			if holder, found := longestHolder(r.grant.exports, r.target); !found || holder != r.grant.dir {
				failed = r.remount(ctx, r.target)
			}
		case met == searchRefused && r.mountBehind(ctx, at):
		default:
			r.target = strings.TrimSuffix(r.target+"/"+r.pending, "/")
			return nil
		}
		if failed != nil {
			return failed
		}
	}
}

// mayBeFile reports whether nothing shows yet that the grant is a directory. Linux lets MNT name a file.
func (r *pathResolver) mayBeFile() bool {
	return !slices.Contains(r.grant.exports, r.grant.dir) && r.grant.dir != "/"
}

// remount replaces the grant by one that holds within.
func (r *pathResolver) remount(ctx context.Context, within string) *Error {
	r.grant.release()
	g, failed := r.obtain(ctx, r.ip, r.holderOf(within))
	if failed == nil {
		r.grant = g
	}
	return failed
}

// mountBehind replaces the grant by dir, whose parent may not be searched, if dir is a directory that MOUNT opens.
// MOUNT looks a path up as the server's root, so it passes directories that are closed to this user.
func (r *pathResolver) mountBehind(ctx context.Context, dir string) bool {
	g, failed := r.obtain(ctx, r.ip, func(ctx context.Context, server *mountd) (*grant, *Error) {
		return server.mountExactly(ctx, dir)
	})
	if failed != nil {
		return false
	}
	isDir := false
	err := r.withHandles(ctx, g, func(ctx context.Context, handles nfs.Handles) error {
		attr, err := handles.Getattr(ctx, handles.Root())
		isDir = attr.Mode.IsDir()
		return err
	})
	if err != nil || !isDir {
		g.release()
		return false
	}
	r.grant.release()
	r.grant = g
	return true
}

// walk looks up the names between the grant and the target. With searchRefused, at is the path that was refused.
func (r *pathResolver) walk(ctx context.Context) (met obstacle, at string, err error) {
	err = r.withHandles(ctx, r.grant, func(ctx context.Context, handles nfs.Handles) error {
		if r.mayBeFile() && r.grant.dir == r.target {
			attr, err := handles.Getattr(ctx, handles.Root())
			switch {
			case err != nil:
				return err
			case !attr.Mode.IsDir() && r.descend:
				return &fs.PathError{Op: "mount", Path: r.target, Err: syscall.ENOTDIR}
			case !attr.Mode.IsDir():
				met = grantIsFile
				return nil
			}
		}
		met, at, err = r.lookUpNames(ctx, handles)
		return err
	})
	return met, at, err
}

func (r *pathResolver) lookUpNames(ctx context.Context, handles nfs.Handles) (met obstacle, at string, err error) {
	at, dir := path.Clean("/"+r.grant.dir), handles.Root()
	for rest, _ := below(at, r.target); rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		at = path.Join(at, name)
		node, err := handles.Lookup(ctx, nfs.Name{Dir: dir, Base: name})
		_, refused := errors.AsType[nfs.Status](err)
		switch {
		case refused && errors.Is(err, syscall.EACCES):
			return searchRefused, at, nil
		case refused, errors.Is(err, syscall.ENAMETOOLONG):
			return noObstacle, "", nil
		case err != nil:
			return noObstacle, "", err
		case node.Attr.Mode&fs.ModeSymlink != 0 && (r.followLast || rest != "" || r.pending != ""):
			return newTarget, "", r.follow(ctx, handles, node.Handle, at, rest)
		case !node.Attr.Mode.IsDir():
			return noObstacle, "", nil
		}
		dir = node.Handle
	}
	if r.pending == "" {
		return noObstacle, "", nil
	}
	r.retarget(at, r.pending)
	return newTarget, "", nil
}

// follow puts the text of the link at the path at in its place. rest is the part of the target below the link.
func (r *pathResolver) follow(ctx context.Context, handles nfs.Handles, link nfs.Handle, at, rest string) error {
	if r.links++; r.links > maxLinks {
		return &fs.PathError{Op: "mount", Path: at, Err: syscall.ELOOP}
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

// withHandles runs use, for the time of one stage, on a client whose root is g. The transport stays open.
func (r *pathResolver) withHandles(ctx context.Context, g *grant, use func(context.Context, nfs.Handles) error) error {
	root, err := nfs.NewHandle(g.Handle)
	if err != nil {
		return err
	}
	credential, err := chooseCredential(r.options.Security, g.server.credential, g.Flavors)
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
