package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"

	gonfs "github.com/willscott/go-nfs-client/nfs"
	gorpc "github.com/willscott/go-nfs-client/nfs/rpc"

	"github.com/nfsrdma/nfsrdma/internal/workload"
)

// runChild is the main function of a child process. The benchmark starts itself again to give a peer a process of its
// own.
func runChild(ctx context.Context, args []string) error {
	switch {
	case len(args) == 2 && args[0] == "raw-tcp":
		return serveRawTCP(workload.Kind(args[1]))
	case len(args) == 3 && args[0] == "loopback":
		return serveLoopback(ctx, args[1], args[2])
	case len(args) == 4 && args[0] == "go-nfs-client":
		size, _ := strconv.ParseInt(args[3], 10, 64)
		result, err := runGoNFSClient(ctx, args[1], workload.Work{Kind: workload.Kind(args[2]), Depth: 1}, size)
		return errors.Join(err, json.NewEncoder(os.Stdout).Encode([]workload.Result{result}))
	default:
		return fmt.Errorf("unexpected arguments %q", args)
	}
}

// rawTCP moves the same blocks between the same working sets as the others do, with no protocol at all.
func (*testbed) rawTCP(w workload.Work) contender {
	return contender{name: "one raw TCP stream", run: func(ctx context.Context) (workload.Result, error) {
		lines, stop, err := background(1, os.Args[0], "-address", *address, "raw-tcp", string(w.Kind))
		if err != nil {
			return workload.Result{}, err
		}
		defer stop()
		conn, err := net.Dial("tcp", lines[0])
		if err != nil {
			return workload.Result{}, err
		}
		defer conn.Close()
		buffers, stream := workload.Data(w.Depth*w.Block), workload.Work{Block: w.Block, Depth: 1}
		return stream.Loop(ctx, int64(len(buffers)), *duration, func(_ int, offset int64) error {
			return move(conn, buffers[offset:][:w.Block], w.Kind == workload.Write)
		})
	}}
}

func move(conn net.Conn, block []byte, send bool) (err error) {
	if send {
		_, err = conn.Write(block)
	} else {
		_, err = io.ReadFull(conn, block)
	}
	return err
}

func serveRawTCP(kind workload.Kind) error {
	data := workload.Data(fileSize)
	listener, err := net.Listen("tcp", *address+":0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	conn, err := listener.Accept()
	for offset := 0; err == nil; offset = (offset + mib) % fileSize {
		err = move(conn, data[offset:][:mib], kind == workload.Read)
	}
	return err
}

func (t *testbed) goNFSClient(w workload.Work, size int) contender {
	return process("go-nfs-client", os.Args[0], "-time", duration.String(),
		"go-nfs-client", *address+":"+t.tcpPort, string(w.Kind), strconv.Itoa(size))
}

// mountGoNFSClient mounts the export without go-nfs-client's own way to do so, which asks portmap. The server answers
// MOUNT on every TCP port.
func mountGoNFSClient(address string) (*gonfs.Target, error) {
	client, err := gorpc.DialTCP("tcp", address, false)
	if err != nil {
		return nil, err
	}
	return (&gonfs.Mount{Client: client}).Mount("/export", gorpc.NewAuthUnix("bench", 0, 0).Auth())
}

func runGoNFSClient(ctx context.Context, address string, w workload.Work, size int64) (_ workload.Result, err error) {
	const name = "go-nfs-client"
	target, err := mountGoNFSClient(address)
	if err != nil {
		return workload.Result{}, err
	}
	defer func() { err = errors.Join(err, target.Remove(name)) }()
	upload := func() (calls, bytes int64, err error) {
		file, err := target.OpenFile(name, 0o600)
		if err != nil {
			return 0, 0, err
		}
		bytes, err = io.Copy(file, workload.Source(size))
		return 0, bytes, errors.Join(err, file.Close())
	}
	// As in the command, the file exists before anything is timed.
	if _, _, err := upload(); err != nil {
		return workload.Result{}, err
	}
	switch w.Kind {
	case workload.Upload:
		return w.Measure(upload)
	case workload.Download:
		return w.Measure(func() (calls, bytes int64, err error) {
			file, err := target.Open(name)
			if err == nil {
				bytes, err = io.Copy(workload.Drain{}, file)
			}
			return 0, bytes, err
		})
	default:
		_, handle, err := target.Lookup(name)
		if err != nil {
			return workload.Result{}, err
		}
		return w.Loop(ctx, size, *duration, func(int, int64) error {
			_, err := target.GetAttr(handle)
			return err
		})
	}
}
