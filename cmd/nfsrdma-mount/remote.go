package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path"
	"strconv"
	"strings"
	"sync"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/cmd/nfsrdma-mount/internal/fileops"
	"github.com/nfsrdma/nfsrdma/internal/wire/location"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// A remoteFile is a path within a mounted export.
type remoteFile struct {
	client *nfs.Client
	name   string
}

// A remoteOperand is a SERVER:/PATH. If PATH ends in a symbolic link, its remoteFile is that link.
type remoteOperand struct {
	remoteFile
	// follow returns the file that the link leads to on the server, or else the remoteFile itself.
	follow func() (remoteFile, error)
}

// withRemote mounts the export that holds SERVER:/PATH while use runs.
func (a *app) withRemote(ctx context.Context, operand string, use func(remoteOperand) error) (err error) {
	var clients []*nfs.Client
	defer func() {
		for _, client := range clients {
			if closeErr := client.Close(); err == nil && closeErr != nil {
				err = fmt.Errorf("cannot unmount '%s': %w", operand, closeErr)
			}
		}
	}()
	mount := func(source string) (f remoteFile, err error) {
		if f.client, f.name, err = nfsrdma.MountExport(ctx, source, a.options); err == nil {
			clients = append(clients, f.client)
		}
		return f, err
	}
	file, err := mount(operand)
	if err != nil {
		return err
	}
	return use(remoteOperand{file, sync.OnceValues(func() (remoteFile, error) {
		if !file.isLink(ctx) {
			return file, nil
		}
		source, err := nfsrdma.ParseSource(operand)
		if err != nil {
			return remoteFile{}, err
		}
		source.Path += "/" // This makes MountExport follow the link, which may lead into another export.
		end, err := mount(source.String())
		end.name = strings.TrimSuffix(end.name, "/")
		return end, err
	})})
}

// isLink reports whether f is a symbolic link. A failed lookup counts as false, since the next use of f reports it.
func (f remoteFile) isLink(ctx context.Context) bool {
	info, err := f.client.Lstat(ctx, f.name)
	return err == nil && info.Mode().Type() == fs.ModeSymlink
}

// directory returns the directory that the operand is, or is a link to.
func (r remoteOperand) directory(ctx context.Context) (_ remoteFile, ok bool) {
	end, err := r.follow()
	if err != nil {
		return end, false
	}
	info, err := end.client.Stat(ctx, end.name)
	return end, err == nil && info.IsDir()
}

// withEntry is withPath for a command that changes the last name of the path, and so must not be led past a link there
// by a trailing slash. The Path that use gets still has the slash.
func (a *app) withEntry(ctx context.Context, operand string, use func(fileops.Path) error) error {
	if !location.IsRemote(operand) {
		return use(fileops.Local(operand))
	}
	source, err := nfsrdma.ParseSource(operand)
	if err != nil {
		return err
	}
	// A URL's empty query is dropped, which would turn the pattern "dir/?" into the directory itself.
	if strings.HasSuffix(operand, "?") && !strings.HasSuffix(source.Path, "?") {
		return cannot("access", operand, errors.New("a '?' at the end of a URL must be written %3F"))
	}
	if err := a.checkDotDots(ctx, source); err != nil {
		return cannot("access", operand, err)
	}
	typed := source.Path
	source.Path = path.Clean(typed)
	return a.withPath(ctx, source.String(), func(p fileops.Path) error {
		p.Label, p.Base = operand, path.Base(typed)
		if strings.HasSuffix(typed, "/") {
			p.Name += "/"
		}
		return use(p)
	})
}

// checkDotDots fails unless each ".." in the path comes after a directory. It is resolved by name, so after a symbolic
// link it would lead to another file than it does on the server.
func (a *app) checkDotDots(ctx context.Context, source nfsrdma.Source) error {
	before := source
	before.Path = "/"
	for name := range strings.SplitSeq(source.Path, "/") {
		if name == ".." {
			err := a.withRemote(ctx, before.String(), func(remote remoteOperand) error {
				info, err := remote.client.Lstat(ctx, remote.name)
				if err == nil && !info.IsDir() {
					return errors.New("'..' comes after a symbolic link or a file; write the path without it")
				}
				return err
			})
			if err != nil {
				return err
			}
		}
		before.Path = path.Join(before.Path, name)
	}
	return nil
}

// withPath is withRemote for an operand that may also be a local path.
func (a *app) withPath(ctx context.Context, operand string, use func(fileops.Path) error) error {
	if !location.IsRemote(operand) {
		return use(fileops.Local(operand))
	}
	e, err := a.endpoint(operand)
	if err != nil {
		return err
	}
	pathOf := func(f remoteFile) fileops.Path {
		return fileops.Path{
			FS: fileops.Remote(f.client, e.address()), Name: f.name, Label: operand, Base: path.Base(e.source.Path),
		}
	}
	return a.withRemote(ctx, operand, func(remote remoteOperand) error {
		p := pathOf(remote.remoteFile)
		p.Follow = func() (fileops.Path, error) {
			end, err := remote.follow()
			if err != nil {
				return fileops.Path{}, err
			}
			return pathOf(end), nil
		}
		return use(p)
	})
}

// An endpoint is a remote operand, with the options of the command line and of its URL.
type endpoint struct {
	source  nfsrdma.Source
	options nfsrdma.Options
}

func (a *app) endpoint(operand string) (e endpoint, err error) {
	if e.source, err = nfsrdma.ParseSource(operand); err == nil {
		e.options = a.options
		err = e.options.Apply(e.source.Options)
	}
	return e, err
}

// address returns the host and port of NFS, without asking portmap.
func (e endpoint) address() string {
	port := defaultRDMAPort
	if e.options.Proto == nfsrdma.TCP {
		port = defaultTCPPort
	}
	return net.JoinHostPort(cmp.Or(e.options.Host, e.source.Host), strconv.Itoa(cmp.Or(e.options.Port, port)))
}

// cannot returns an error in the form that coreutils uses: "cannot VERB 'OPERAND': REASON".
func cannot(verb, operand string, err error) error {
	return fmt.Errorf("cannot %s '%s': %w", verb, operand, fileops.Reason(err))
}
