package nfs

import (
	"context"
	"io/fs"
	"time"
)

// A protocol is one version of NFS, in this package's own types. It is the seam below [Handles]: paths, files,
// read-ahead and write-back are built on it, and know of no version.
//
// Its arguments have been checked as far as all versions agree. It returns a refusal as a bare [Status].
type protocol interface {
	namespace
	fileData
	features
	locker

	// observed returns a view that reports to the given observers in place of any others.
	observed(observers) protocol
	// through returns a view whose reads, writes and changes of size are made under an open, which may be nil.
	through(openState) protocol
	version() Version
	// close gives up the client's state on the server.
	close()
	ping(ctx context.Context) error
	stats() Stats
}

// observers are told what replies say about files. Either may be nil.
type observers struct {
	changed func(Update)          // see [Handles.Observe]
	seen    func(Node, time.Time) // see [Handles.ObserveAttrs]
}

// askedAt reads the clock for seen, if anyone is listening.
func (o observers) askedAt() (now time.Time) {
	if o.seen != nil {
		now = time.Now()
	}
	return now
}

// An openState is a server's record that a file is open. Version 3 has none, and gives nil.
type openState interface {
	// Release ends the open in the background.
	Release()
}

// A namespace is the part of a protocol that deals with names and attributes.
type namespace interface {
	getattr(ctx context.Context, file Handle) (Attr, error)
	// delegated is getattr without a call, if the server has promised to tell of any change to the file.
	delegated(ctx context.Context, file Handle) (_ Attr, held bool)
	setattr(ctx context.Context, file Handle, change Change) error
	access(ctx context.Context, file Handle, want Rights) (Rights, error)
	acls(ctx context.Context, file Handle) (ACLs, error)
	setACLs(ctx context.Context, file Node, acls ACLs) error
	searchBits(ctx context.Context, dir Handle) (fs.FileMode, error)
	readlink(ctx context.Context, link Handle) (string, error)
	// readDir returns a page of at most size bytes, which may be empty, and whose names have not been checked.
	readDir(ctx context.Context, dir Handle, from Cursor, size int) (DirPage, error)

	lookup(ctx context.Context, name Name) (Node, error)
	create(ctx context.Context, name Name, file newFile) (Node, openState, error)
	// openFile opens a regular file for the access mode in flag, and returns all of the caller's rights on it.
	openFile(ctx context.Context, file Handle, flag int) (Rights, openState, error)
	link(ctx context.Context, file Handle, name Name) error
	rename(ctx context.Context, from, to Name) error
	remove(ctx context.Context, name Name, isDir bool) error

	statFS(ctx context.Context, file Handle) (FSStat, error)
	fsInfo(ctx context.Context, file Handle) (FSInfo, error)
	pathConf(ctx context.Context, file Handle) (PathConf, error)
}

// A fileData is the part of a protocol that moves a file's bytes. Each method makes one call.
type fileData interface {
	read(ctx context.Context, file Handle, p []byte, offset int64, to destination) (ReadResult, error)
	write(ctx context.Context, file Handle, p []byte, offset int64, stable bool, to destination) (written, error)
	commit(ctx context.Context, file Handle, to destination) (verifier, error)
}

// A newFile describes a file to make. The type bits of mode say what kind it is.
type newFile struct {
	mode, umask  fs.FileMode
	keepOpen     bool // for a regular file: leave it open, with flag
	flag         int
	exclusive    bool   // for a regular file: see [Handles.CreateExclusive]
	target       string // of a symbolic link
	major, minor uint32 // of a device
}
