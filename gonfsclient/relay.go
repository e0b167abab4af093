package gonfsclient

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// errJukebox never reaches the library, which would report it as an invalid argument.
var errJukebox = errors.New("the server asks for the call again later")

// A relay carries single calls to the server. It passes on only replies that the library can safely decode.
type relay struct {
	transport           rpc.Transport
	readSize, writeSize int
	readOnly            bool
	logger              *slog.Logger
}

// dirPage leaves half of the payload limit for all that a reply holds beside its entries.
func (r *relay) dirPage() int {
	const libraryPage = 4096
	return max(min(r.transport.MaxPayload()/2, maxDirPage), libraryPage)
}

func (r *relay) serve(ctx context.Context, q *request) reply {
	if q.refusal.head != nil {
		return q.refusal
	}
	answer, err := r.roundTrip(ctx, q)
	for delay := nfs3.JukeboxDelay(0); errors.Is(err, errJukebox); delay = nfs3.JukeboxDelay(delay) {
		select {
		case <-time.After(delay):
			answer, err = r.roundTrip(ctx, q)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err == nil {
		return answer
	}
	if !errors.Is(ctx.Err(), context.Canceled) {
		r.logger.Warn("a call of go-nfs-client failed", "procedure", q.proc.String(), "error", err)
	}
	return accepted(rpc.SystemErr)
}

func (r *relay) roundTrip(ctx context.Context, q *request) (reply, error) {
	call := rpc.Call{
		Head: q.head, Payload: q.payload,
		Reply: make([]byte, rpc.MaxReplyHeaderSize+q.proc.MaxResult()+q.room),
	}
	if q.sink > 0 {
		call.Sink, call.Locate = make([]byte, q.sink), locateData
	}
	used, err := r.transport.RoundTrip(ctx, &call)
	if err != nil {
		return reply{}, err
	}
	message := call.Reply[:used.ReplyLen]
	results, err := rpc.ParseReply(message)
	if _, refused := errors.AsType[*rpc.AcceptError](err); refused {
		return reply{head: message[wordSize:]}, nil
	} else if err != nil {
		return reply{}, err // The library garbles one kind of denial, and panics on the other.
	}
	if q.proc != nfs3.ProcNull {
		if results, err = r.vet(q, results, used.SinkLen); err != nil {
			return reply{}, err
		}
	}
	return reply{head: append(accepted(rpc.Success).head, results...), data: call.Sink[:used.SinkLen]}, nil
}

// vet returns the results for the library, which believes every length in them.
func (r *relay) vet(q *request, results []byte, placed int) ([]byte, error) {
	if len(results) < wordSize {
		return nil, fmt.Errorf("%w: the reply has no status", rpc.ErrProtocol)
	}
	switch status := nfs3.Status(binary.BigEndian.Uint32(results)); {
	case status == nfs3.ErrJukebox:
		return nil, errJukebox
	case status != nfs3.OK:
		return results, nil // The library reads no further.
	}
	d := xdr.NewDecoder(results)
	if q.proc == nfs3.ProcFsinfo {
		results = r.clampSizes(&d)
	} else {
		checkResult(q, &d, placed)
		results = results[:len(results)-len(d.Rest())]
	}
	if d.Err() != nil {
		return nil, fmt.Errorf("%w: %w", rpc.ErrProtocol, d.Err())
	}
	return results, nil
}

// clampSizes puts the mount's sizes in FSINFO. The library reads by RtMax, and writes by WtPref even if that is zero.
func (r *relay) clampSizes(d *xdr.Decoder) []byte {
	var info nfs3.FsinfoRes
	info.Parse(d)
	info.RtMax, info.RtPref = uint32(r.readSize), uint32(r.readSize)
	info.WtMax, info.WtPref = uint32(r.writeSize), uint32(r.writeSize)
	info.DtPref = min(info.DtPref, uint32(r.dirPage()))
	return info.Append(nil)
}

var locateData = rpc.LocateInResults(nfs3.LocateReadData)
