package gonfsclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"time"

	gonfs "github.com/willscott/go-nfs-client/nfs"
	gorpc "github.com/willscott/go-nfs-client/nfs/rpc"

	"github.com/nfsrdma/nfsrdma"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// attachLimit bounds the time to connect the library to the bridge, and for its first call.
const attachLimit = time.Minute

// A Volume is a mounted directory, in the shape of go-nfs-client's Target.
type Volume struct {
	// Target is for code that wants the library's own type. Close the Volume, not the Target.
	*gonfs.Target

	client   *nfs.Client
	listener *privateListener
	library  *library
	bridge   *bridge

	closeOnce sync.Once
	closeErr  error
}

// Mount mounts source as [nfsrdma.Mount] does. The Target's calls carry the credential of that mount, unless ctx has
// one from [nfs.WithCredential], and its cache of directories is off. Otherwise ctx bounds only the mounting.
// The library speaks only NFS version 3, so version 4 is neither tried nor accepted.
func Mount(ctx context.Context, source string, options nfsrdma.Options) (*Volume, error) {
	if options.Version == "" {
		options.Version = nfs.Version3
	}
	// Any fault in the source is left for nfsrdma.Mount to report.
	if all, err := withURLOptions(source, options); err == nil && all.Version != nfs.Version3 {
		return nil, &nfsrdma.Error{
			Stage: nfsrdma.StageOption, Subject: strconv.Quote("vers=" + string(all.Version)),
			Err:  errors.New("go-nfs-client speaks only NFS version 3"),
			Hint: "leave out vers=, or use nfsrdma.Mount for version 4",
		}
	}
	client, err := nfsrdma.Mount(ctx, source, options)
	if err != nil {
		return nil, err
	}
	v := &Volume{client: client}
	if err := v.attach(ctx, source, options); err != nil {
		_ = v.Close()
		return nil, fmt.Errorf("attach go-nfs-client to %s: %w", source, err)
	}
	return v, nil
}

func (v *Volume) attach(ctx context.Context, source string, options nfsrdma.Options) error {
	ctx, cancel := context.WithTimeout(ctx, attachLimit)
	defer cancel()
	options, err := withURLOptions(source, options)
	if err != nil {
		return err
	}
	if v.listener, err = listenPrivately(); err != nil {
		return err
	}
	if v.library, err = dialLibrary(v.listener.socket.Addr().String()); err != nil {
		return err
	}
	conn, err := v.listener.admit(ctx, v.library.conn)
	if err != nil {
		return err
	}
	logger := cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	r := &relay{transport: v.client.Transport(), readOnly: options.ReadOnly, logger: logger}
	r.readSize, r.writeSize = v.client.Sizes()
	v.bridge = startBridge(conn, r, gorpc.DefaultReadTimeout)

	detach := context.AfterFunc(ctx, v.bridge.failCalls)
	auth, root := authOf(v.client.Credential(ctx)), v.client.Handles().Root().Bytes()
	v.Target, err = gonfs.NewTargetWithClient(v.library.client, auth, root, source, 0)
	if !detach() {
		return ctx.Err()
	}
	return err
}

// withURLOptions lets the options in source override the others, as [nfsrdma.Mount] does.
func withURLOptions(source string, options nfsrdma.Options) (nfsrdma.Options, error) {
	s, err := nfsrdma.ParseSource(source)
	if err == nil {
		err = options.Apply(s.Options)
	}
	return options, err
}

// Transport returns the transport that carries the calls, such as for [nfsrdma.StatsOf].
func (v *Volume) Transport() rpc.Transport { return v.client.Transport() }

// BridgeAddr returns the loopback address at which the bridge listens, and refuses everyone else.
func (v *Volume) BridgeAddr() net.Addr { return v.listener.socket.Addr() }

// Close fails the calls that still wait, unmounts, and releases everything except one goroutine of the library.
// Later calls return the same result. The Target's methods then fail, after the library has retried for 10 s.
func (v *Volume) Close() error {
	v.closeOnce.Do(func() {
		if v.bridge != nil {
			v.bridge.failCalls()
		}
		v.closeErr = v.client.Close()
		// The library is closed before the bridge, or it would see its connection drop and dial again.
		if v.library != nil {
			v.library.close()
		}
		if v.bridge != nil {
			v.bridge.close()
		}
		if v.listener != nil {
			v.closeErr = errors.Join(v.closeErr, v.listener.close())
		}
	})
	return v.closeErr
}
