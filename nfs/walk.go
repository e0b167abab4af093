package nfs

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"syscall"
)

// maxLinks is the most symbolic links that one path may pass through, as on Linux.
const maxLinks = 40

// searchBits let everyone search a directory.
const searchBits fs.FileMode = 0o111

// A lastStep says what a walk does with the last name of a path.
type lastStep int

const (
	followLast lastStep = iota // look it up, and follow it if it is a symbolic link
	lookUpLast                 // look it up; follow it only if a slash comes after it
	skipLast                   // stop in its directory
	createLast                 // as followLast, but refuse it if a slash comes after it
)

// A place is where a path leads.
type place struct {
	// name is the last name. Its Base is empty if the path ends in the root, "." or "..".
	// It is also set with ENOENT, if nothing but the last name is missing.
	name Name
	// slash records that the path ends in one, and so must name a directory.
	slash bool
	Node
}

func checkPath(path string) error {
	switch {
	case path == "":
		return syscall.ENOENT
	case len(path) > maxPath:
		return syscall.ENAMETOOLONG
	case strings.Contains(path, "\x00"):
		return syscall.EINVAL
	}
	return nil
}

// A walker resolves one path. It never asks the server for "..", which could lead out of the root.
type walker struct {
	handles Handles
	forLast Handles // looks up the last name
	dirs    []Node  // from the root down to the current directory
	rest    string
	links   int
}

// walk resolves a path for a call that opens or changes what it finds, so only a delegation spares it asking for the last name.
func (c *Client) walk(ctx context.Context, path string, step lastStep) (place, error) {
	return c.walkTrusting(ctx, path, step, trustDirs)
}

func (c *Client) walkTrusting(ctx context.Context, path string, step lastStep, t trust) (place, error) {
	if err := checkPath(path); err != nil {
		return place{}, err
	}
	if at, done, err := c.walkAtOnce(ctx, path, step); done {
		return at, err
	}
	w := walker{handles: c.trusting(t), dirs: []Node{{Handle: c.root, Attr: Attr{Mode: searchBits}}}, rest: path}
	if w.forLast = w.handles; t == trustDirs {
		w.forLast = c.trusting(trustDelegated)
	}
	for w.rest != "" {
		if at, done, err := w.advance(ctx, step); done || err != nil {
			return at, err
		}
	}
	at := place{Node: w.dir()}
	var err error
	if step != skipLast {
		at.Attr, err = w.handles.Getattr(ctx, at.Handle)
	}
	return at, err
}

// advance takes one name off the path.
func (w *walker) advance(ctx context.Context, step lastStep) (at place, done bool, err error) {
	base, rest, slash := strings.Cut(w.rest, "/")
	w.rest = strings.TrimLeft(rest, "/")
	switch base {
	case "":
		return place{}, false, nil
	case ".", "..":
		return place{}, false, w.takeDots(ctx, base)
	}
	last := w.rest == ""
	at = place{name: Name{w.dir().Handle, base}, slash: slash}
	if slash && last || len(base) > maxName { // Either can end in a refusal that is not the server's.
		if err := w.maySearch(ctx); err != nil {
			return place{}, true, err
		}
	}
	switch {
	case last && slash && step == createLast:
		return place{}, true, syscall.EISDIR
	case last && step == skipLast:
		return at, true, nil
	}
	handles := w.handles
	if last {
		handles = w.forLast
	}
	at.Node, err = handles.Lookup(ctx, at.name)
	switch {
	case last && errors.Is(err, syscall.ENOENT):
		return at, true, err
	case err != nil:
		return place{}, true, err
	case at.Attr.Mode&fs.ModeSymlink != 0 && (slash || step != lookUpLast):
		return place{}, false, w.follow(ctx, at)
	case slash && !at.Attr.Mode.IsDir():
		return place{}, true, syscall.ENOTDIR
	}
	w.dirs = append(w.dirs, at.Node)
	return at, last, nil
}

func (w *walker) dir() Node { return w.dirs[len(w.dirs)-1] }

func (w *walker) takeDots(ctx context.Context, dots string) error {
	err := w.maySearch(ctx)
	if dots == ".." {
		w.dirs = w.dirs[:max(len(w.dirs)-1, 1)]
	}
	return err
}

// maySearch makes the check of the current directory that a LOOKUP would have made. The root always passes.
func (w *walker) maySearch(ctx context.Context) error {
	if w.dir().Attr.Mode&searchBits == searchBits {
		return nil
	}
	granted, err := w.handles.Access(ctx, w.dir().Handle, MayLookup)
	if err == nil && granted&MayLookup == 0 {
		return syscall.EACCES
	}
	return err
}

// follow puts the target of a symbolic link in front of the rest of the path.
func (w *walker) follow(ctx context.Context, link place) error {
	if w.links++; w.links > maxLinks {
		return syscall.ELOOP
	}
	target, err := w.handles.Readlink(ctx, link.Handle)
	if err != nil {
		return err
	}
	if err := checkPath(target); err != nil {
		return err
	}
	if target[0] == '/' {
		w.dirs = w.dirs[:1]
	}
	if link.slash {
		target += "/"
	}
	w.rest = target + w.rest
	return nil
}
