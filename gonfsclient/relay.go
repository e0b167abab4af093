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

// errJukebox makes serve try again. The status never reaches the library, which would report it as an invalid argument.
var errJukebox = errors.New("the server asks for the call again later")

// A relay carries single calls to the server. It passes on only replies that the library can safely decode.
type relay struct {
	transport           rpc.Transport
	readSize, writeSize int
	readOnly            bool
	logger              *slog.Logger
}

// dirPage returns the most bytes of directory entries to ask for. It leaves half of the payload limit for the rest of
// the reply.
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
		Head: q.head, Payload: q.payload, NonIdempotent: q.proc.NonIdempotent(),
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
		if results, err = r.validate(q, results, used.SinkLen); err != nil {
			return reply{}, err
		}
	}
	return reply{head: append(accepted(rpc.Success).head, results...), data: call.Sink[:used.SinkLen]}, nil
}

// validate checks results before they go to the library, which trusts every length in them. placed is the number of
// bytes that arrived in the Sink.
func (r *relay) validate(q *request, results []byte, placed int) ([]byte, error) {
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

var (
	errWrongCount = errors.New("the count does not match the data")
	errNoProgress = errors.New("a listing has neither an entry nor an end")
)

// checkResult reads a successful result to its end, and fails d if it is malformed or would make the library loop.
func checkResult(q *request, d *xdr.Decoder, placed int) {
	switch q.proc {
	case nfs3.ProcRead:
		var res nfs3.ReadRes
		if res.Parse(d); int(res.Count) != placed {
			d.Fail(errWrongCount)
		}
	case nfs3.ProcWrite:
		var res nfs3.WriteRes
		if res.Parse(d); res.Count > uint32(len(q.payload)) || res.Count == 0 && len(q.payload) > 0 {
			d.Fail(errWrongCount)
		}
	case nfs3.ProcReadlink:
		var res nfs3.ReadlinkRes
		res.Parse(d)
		d.Fixed(int(res.PathLen))
	case nfs3.ProcReaddir:
		checkListing(d, new(nfs3.Entry).Next)
	case nfs3.ProcReaddirplus:
		checkListing(d, new(nfs3.EntryPlus).Next)
	default:
		plainResult(q.proc).Parse(d)
	}
}

func checkListing(d *xdr.Decoder, next func(*xdr.Decoder) bool) {
	new(nfs3.ReaddirRes).Parse(d)
	empty := true
	for next(d) {
		empty = false
	}
	if eof := d.Bool(); empty && !eof {
		d.Fail(errNoProgress)
	}
}

// plainResult returns the result of a procedure that needs only to be well formed.
func plainResult(proc nfs3.Proc) interface{ Parse(*xdr.Decoder) } {
	switch proc {
	case nfs3.ProcGetattr:
		return new(nfs3.GetattrRes)
	case nfs3.ProcLookup:
		return new(nfs3.LookupRes)
	case nfs3.ProcAccess:
		return new(nfs3.AccessRes)
	case nfs3.ProcCreate, nfs3.ProcMkdir, nfs3.ProcSymlink, nfs3.ProcMknod:
		return new(nfs3.CreateRes)
	case nfs3.ProcRename:
		return new(nfs3.RenameRes)
	case nfs3.ProcLink:
		return new(nfs3.LinkRes)
	case nfs3.ProcFsstat:
		return new(nfs3.FsstatRes)
	case nfs3.ProcPathconf:
		return new(nfs3.PathconfRes)
	case nfs3.ProcCommit:
		return new(nfs3.CommitRes)
	default: // SETATTR, REMOVE and RMDIR.
		return new(nfs3.WccRes)
	}
}
