package workload

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// A File is the file on the server that nfsrdma's client is measured on.
type File struct {
	client *nfs.Client
	name   string
	size   int64
	handle nfs.Handle
}

// Create makes and fills a file in the client's root, which the caller removes even if Create fails.
func Create(ctx context.Context, client *nfs.Client, name string, size int64) (*File, error) {
	handles := client.Handles()
	node, err := handles.CreateExclusive(ctx, nfs.Name{Dir: handles.Root(), Base: name}, 0o600)
	if err != nil {
		return nil, err
	}
	f := &File{client: client, name: name, size: size, handle: node.Handle}
	_, _, err = f.upload(ctx)
	return f, err
}

// On returns w with its Block reduced, if need be, to what one READ or WRITE of the client can move.
func (w Work) On(client *nfs.Client) Work {
	switch readSize, writeSize := client.Sizes(); w.Kind {
	case Upload, Download, Getattr, CreateFiles, StatFiles, ReadFiles, RemoveFiles:
	case Write:
		w.Block = min(w.Block, writeSize)
	default:
		w.Block = min(w.Block, readSize)
	}
	return w
}

// Run measures one work, for which the file must pass [Work.Check]. All but the copies go on for d.
func (f *File) Run(ctx context.Context, w Work, d time.Duration) (Result, error) {
	handles := f.client.Handles()
	switch w = w.On(f.client); w.Kind {
	case Upload:
		return w.Measure(func() (int64, int64, error) { return f.upload(ctx) })
	case Download:
		return w.Measure(func() (int64, int64, error) { return f.download(ctx) })
	case Getattr:
		return w.Loop(ctx, f.size, d, func(int, int64) error {
			_, err := handles.Getattr(ctx, f.handle)
			return err
		})
	case Write:
		return f.transfer(ctx, w, d, func(p []byte, offset int64) (int, error) {
			result, err := handles.Write(ctx, f.handle, p, offset, true)
			return result.N, err
		})
	default:
		return f.transfer(ctx, w, d, func(p []byte, offset int64) (int, error) {
			result, err := handles.Read(ctx, f.handle, p, offset)
			return result.N, err
		})
	}
}

// transfer measures READs or WRITEs, which move makes. It borrows its buffers from the transport, if that spares a
// copy.
func (f *File) transfer(ctx context.Context, w Work, d time.Duration, move func([]byte, int64) (int, error)) (Result, error) {
	data, buffers := Data(w.Block), make([][]byte, w.Depth)
	for i := range buffers {
		if lender, ok := f.client.Transport().(rpc.Lender); ok {
			buffers[i] = lender.Lend(w.Block)
			defer lender.Reclaim(buffers[i])
		}
		buffers[i] = append(buffers[i][:0], data...)
	}
	return w.Loop(ctx, f.size, d, func(worker int, offset int64) error {
		for p := buffers[worker]; len(p) > 0; {
			n, err := move(p, offset)
			if err != nil || n == 0 {
				return cmp.Or(err, io.ErrNoProgress)
			}
			p, offset = p[n:], offset+int64(n)
		}
		return nil
	})
}

// upload, like download, reports 0 calls, because io.Copy does not show how many it made.
func (f *File) upload(ctx context.Context) (calls, bytes int64, err error) {
	file, err := f.client.OpenFile(ctx, f.name, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return 0, 0, err
	}
	bytes, err = io.Copy(file, Source(f.size))
	return 0, bytes, errors.Join(err, file.Close())
}

func (f *File) download(ctx context.Context) (calls, bytes int64, err error) {
	file, err := f.client.Open(ctx, f.name)
	if err != nil {
		return 0, 0, err
	}
	bytes, err = io.Copy(Drain{}, file)
	return 0, bytes, errors.Join(err, file.Close())
}
