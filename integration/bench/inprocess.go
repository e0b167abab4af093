package main

import (
	"context"
	"net/netip"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/workload"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

// inProcess runs the client and the server in this process, so its processor time and allocations include the server's.
func inProcess(w workload.Work) contender {
	return contender{name: "nfsrdma", run: func(ctx context.Context) (none workload.Result, err error) {
		adapter, s := hca.Config{Fabric: hca.NewFabric()}, server.New(server.Config{})
		defer s.Close()
		address, err := s.ListenRDMA(hca.New(adapter), "127.0.0.1:0")
		if err != nil {
			return none, err
		}
		options := nfsrdma.Options{Device: hca.New(adapter), Port: int(netip.MustParseAddrPort(address).Port())}
		transport, err := nfsrdma.Dial(ctx, "127.0.0.1", nfs3.Program, nfs3.Version, options)
		if err != nil {
			return none, err
		}
		defer transport.Close()
		root, _ := nfs.NewHandle(s.Root()) // The server's own handle is well formed.
		client, err := nfs.NewClient(ctx, transport, root, nfs.Config{})
		if err != nil {
			return none, err
		}
		defer client.Close()
		file, err := workload.Create(ctx, client, "file", fileSize)
		if err != nil {
			return none, err
		}
		return file.Run(ctx, w, *duration)
	}}
}

// plainCopy copies the same blocks from memory to memory. It uses one goroutine, because the in-process link also
// copies one block at a time.
func plainCopy(w workload.Work) contender {
	return contender{name: "copy", run: func(ctx context.Context) (workload.Result, error) {
		data, buffers := workload.Data(fileSize), workload.Data(w.Depth*w.Block)
		return workload.Work{Block: w.Block, Depth: 1}.Loop(ctx, fileSize, *duration, func(_ int, offset int64) error {
			copy(buffers[offset%int64(len(buffers)):][:w.Block], data[offset:])
			return nil
		})
	}}
}
