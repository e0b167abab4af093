package gonfsclient

import (
	"errors"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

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
