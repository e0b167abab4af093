package fileops

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/nfsrdma/nfsrdma/nfs"
)

// StreamName is the operand that stands for standard input or output.
const StreamName = "-"

// Input returns a Path that reads from r, as if that were a pipe with the given permissions.
func Input(r io.Reader, perm fs.FileMode) Path {
	return Path{FS: &stream{r: r, perm: perm}, Name: "/dev/stdin", Label: StreamName}
}

// Output returns a Path that writes to w.
func Output(w io.Writer) Path { return Path{FS: &stream{w: w}, Name: "/dev/stdout", Label: StreamName} }

func (c *Copier) copyToStream(ctx context.Context, src *file, dst Path) error {
	if src.info.IsDir() {
		return fmt.Errorf("cannot write directory '%s' to standard output", src.Label)
	}
	return c.put(ctx, src, dst, nil, func() error { return c.writeInPlace(ctx, src, &file{Path: dst}) })
}

// A stream is a file that is open already. Opening it again by name would lose its offset, and fail for a socket.
type stream struct {
	local
	r    io.Reader
	w    io.Writer
	perm fs.FileMode
}

func (p Path) isStream() bool {
	_, is := p.FS.(*stream)
	return is
}

func (s *stream) Stat(context.Context, Path) (fs.FileInfo, error) {
	return &nodeInfo{StreamName, nfs.Node{Attr: nfs.Attr{Mode: fs.ModeNamedPipe | s.perm, Mtime: time.Now()}}}, nil
}

func (s *stream) Lstat(ctx context.Context, p Path) (fs.FileInfo, error) { return s.Stat(ctx, p) }

func (*stream) inode(info fs.FileInfo) inode {
	return inode{id: identity{server: StreamName}, owner: owner{uint32(os.Getuid()), uint32(os.Getgid())}, atime: info.ModTime()}
}

// Open reads through a pipe, because nothing can interrupt a read of standard input itself.
func (s *stream) Open(ctx context.Context, _ *file) (io.ReadCloser, error) {
	r, w := io.Pipe()
	stop := context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	go func() {
		defer stop()
		_, err := io.CopyBuffer(w, struct{ io.Reader }{s.r}, make([]byte, smallFile))
		w.CloseWithError(err)
	}()
	return r, nil
}

func (s *stream) OpenForWriting(context.Context, *file, int) (io.WriteCloser, error) {
	return unclosed{s.w}, nil
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }
