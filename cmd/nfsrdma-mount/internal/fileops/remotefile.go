package fileops

import (
	"context"
	"io"
	"io/fs"
	"time"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// The types in this file move a small file straight between the job's buffer and the server. An [nfs.File] would take
// a buffer of the client's, and the client has far fewer of those than a copy has jobs.

// A directReader makes one READ for each Read, and none to find the end once a reply has shown it.
type directReader struct {
	ctx     context.Context
	handles nfs.Handles
	file    nfs.Handle
	offset  int64
}

func (r *directReader) Read(p []byte) (int, error) {
	result, err := r.handles.Read(r.ctx, r.file, p, r.offset)
	r.offset += int64(result.N)
	if err == nil && (result.EOF || result.N == 0 || result.Size == r.offset) {
		err = io.EOF
	}
	return result.N, err
}

func (*directReader) Close() error { return nil }

// A newFile is an empty file on a server that is open for writing.
type newFile struct {
	*nfs.File
	ctx    context.Context
	client *nfs.Client
	server string
}

// writeWhole makes one stable WRITE. If that cannot do it all, the File writes the data from its start.
func (f *newFile) writeWhole(data []byte) error {
	if _, writeSize := f.client.Sizes(); len(data) > 0 && len(data) <= writeSize {
		result, err := f.client.Handles().Write(f.ctx, f.Handle(), data, 0, true)
		if err != nil || result.Stable && result.N == len(data) {
			return err
		}
	}
	_, err := f.Write(data)
	return err
}

// A nodeInfo describes a file that a call by handle has found or made.
type nodeInfo struct {
	name string
	node nfs.Node
}

func (i *nodeInfo) Name() string       { return i.name }
func (i *nodeInfo) Size() int64        { return i.node.Attr.Size }
func (i *nodeInfo) Mode() fs.FileMode  { return i.node.Attr.Mode }
func (i *nodeInfo) ModTime() time.Time { return i.node.Attr.Mtime }
func (i *nodeInfo) IsDir() bool        { return i.node.Attr.Mode.IsDir() }
func (i *nodeInfo) Sys() any           { return &i.node.Attr }

// handleOf returns the handle that came with info. It is zero for a local file.
func handleOf(info fs.FileInfo) nfs.Handle {
	if own, ok := info.(*nodeInfo); ok {
		return own.node.Handle
	}
	node, _ := nfs.NodeOf(info)
	return node.Handle
}
