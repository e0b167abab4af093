package nfs

import (
	"context"
	"io/fs"
)

// FS returns the client's tree as a file system for reading, which is also an [fs.StatFS], an [fs.ReadDirFS], an
// [fs.ReadFileFS] and an [fs.ReadLinkFS]. Its calls have no context: only closing the client ends one that waits for
// the server. [Client.FSContext] gives them one.
func (c *Client) FS() fs.FS { return clientFS{context.Background(), c} }

// FSContext is like [Client.FS], but ctx governs its calls and its files, and may carry their credential.
// It is also an [fs.SubFS], whose Sub is [Client.OpenRoot]: the directory must exist, and links do not lead out of it.
func (c *Client) FSContext(ctx context.Context) fs.FS { return rootFS{clientFS{ctx, c}} }

type clientFS struct {
	ctx    context.Context
	client *Client
}

// A rootFS has the Sub that FS must lack, since fs.Sub of that follows links out of the directory.
type rootFS struct{ clientFS }

func (f rootFS) Sub(dir string) (fs.FS, error) {
	root, err := validated(f.ctx, "sub", dir, f.client.OpenRoot)
	if err != nil {
		return nil, err
	}
	return root.FSContext(f.ctx), nil
}

// validated calls a method of Client if name is one that package fs allows.
func validated[T any](
	ctx context.Context, op, name string, method func(context.Context, string) (T, error),
) (T, error) {
	if !fs.ValidPath(name) {
		var none T
		return none, pathError(op, name, fs.ErrInvalid)
	}
	return method(ctx, name)
}

func (f clientFS) Open(name string) (fs.File, error) {
	file, err := validated(f.ctx, "open", name, f.client.Open)
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (f clientFS) Stat(name string) (fs.FileInfo, error) {
	return validated(f.ctx, "stat", name, f.client.Stat)
}

func (f clientFS) Lstat(name string) (fs.FileInfo, error) {
	return validated(f.ctx, "lstat", name, f.client.Lstat)
}

func (f clientFS) ReadDir(name string) ([]fs.DirEntry, error) {
	return validated(f.ctx, "readdir", name, f.client.ReadDir)
}

func (f clientFS) ReadLink(name string) (string, error) {
	return validated(f.ctx, "readlink", name, f.client.Readlink)
}

func (f clientFS) ReadFile(name string) ([]byte, error) {
	return validated(f.ctx, "open", name, f.client.ReadFile)
}
