package nfs_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// exampleClient returns a client of a simulated server in this process. Most programs get theirs from nfsrdma.Mount.
func exampleClient(ctx context.Context, s *server.Server, cache *nfs.CacheConfig) (*nfs.Client, error) {
	device := hca.New(hca.Config{Fabric: hca.NewFabric()})
	if _, err := s.ListenRDMA(device, "127.0.0.1:20049"); err != nil {
		return nil, err
	}
	root, err := nfs.NewHandle(s.Root())
	if err != nil {
		return nil, err
	}
	transport, err := nfsrdma.Dial(ctx, "127.0.0.1", 100003, 3, nfsrdma.Options{Device: device})
	if err != nil {
		return nil, err
	}
	credential := rpc.AuthSys{UID: 1000, GID: 1000}.Credential()
	return nfs.NewClient(ctx, transport, root, nfs.Config{Credential: credential, Cache: cache})
}

func Example() {
	ctx, s := context.Background(), server.New(server.Config{})
	defer s.Close()
	client, err := exampleClient(ctx, s, nil)
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()

	if err := client.MkdirAll(ctx, "logs/today", 0o755); err != nil {
		log.Panic(err)
	}
	file, err := client.Create(ctx, "logs/today/run.txt")
	if err != nil {
		log.Panic(err)
	}
	fmt.Fprintln(file, "started")
	if err := file.Close(); err != nil { // Only nil from Close or Sync means that the data is safe.
		log.Panic(err)
	}
	fmt.Println(fs.Glob(client.FS(), "logs/*/*.txt"))

	_, err = client.Stat(ctx, "logs/tomorrow")
	status, _ := errors.AsType[nfs.Status](err)
	fmt.Println(errors.Is(err, fs.ErrNotExist), uint32(status))
	// Output:
	// [logs/today/run.txt] <nil>
	// true 2
}

// A data loader reads a tree of small files, many at a time. With the cache, each costs one READ.
func ExampleClient_OpenRoot() {
	ctx, s := context.Background(), server.New(server.Config{})
	defer s.Close()
	options := nfsrdma.Options{Cache: true}
	client, err := exampleClient(ctx, s, options.ClientConfig().Cache)
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()
	err = client.MkdirAll(ctx, "sets/train", 0o755)
	for i := range 100 {
		err = errors.Join(err, client.WriteFile(ctx, fmt.Sprint("sets/train/", i), []byte("sample"), 0o644))
	}
	if err != nil {
		log.Panic(err)
	}

	data, err := client.OpenRoot(ctx, "sets/train")
	if err != nil {
		log.Panic(err)
	}
	files := data.FSContext(ctx)
	var total atomic.Int64
	var readers errgroup.Group
	readers.SetLimit(32)
	err = fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			readers.Go(func() error {
				sample, err := fs.ReadFile(files, name)
				total.Add(int64(len(sample)))
				return err
			})
		}
		return err
	})
	err = errors.Join(err, readers.Wait())
	fmt.Println(total.Load(), err)
	// Output: 600 <nil>
}
