package harness

import (
	"fmt"
	"slices"
	"sync"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/rpc"
)

// commits checks the second half of invariant 13: an unstable WRITE is committed at the server address that took it, with
// the same verifier, or else its bytes are written again.
type commits struct {
	mu sync.Mutex
	// writes counts the WRITEs that have been answered. A COMMIT covers only those from before it began.
	writes   uint64
	unstable map[nfs3.Handle][]unstableRange
	// failed holds the files that have had a WRITE or COMMIT fail, after which a client gives their data up.
	failed map[nfs3.Handle]bool
}

type unstableRange struct {
	start, end      uint64
	server          rpc.ServerID
	verifier, write uint64
}

func newCommits() *commits {
	return &commits{unstable: map[nfs3.Handle][]unstableRange{}, failed: map[nfs3.Handle]bool{}}
}

// begin is told of a WRITE or a COMMIT that starts. end takes its outcome.
func (c *commits) begin(procedure nfs3.Proc, encoded []byte) (end func(reply []byte, from rpc.ServerID, err error)) {
	var args nfs3.RangeArgs // The arguments of a WRITE start with these too.
	d := xdr.NewDecoder(encoded)
	args.Parse(&d)
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.writes
	return func(reply []byte, from rpc.ServerID, err error) {
		results, _ := rpc.ParseReply(reply) // A refusal has no results, so they fail to decode.
		d := xdr.NewDecoder(results)
		c.mu.Lock()
		defer c.mu.Unlock()
		switch {
		case err != nil:
		case procedure == nfs3.ProcWrite && c.wrote(args, &d, from):
			return
		case procedure == nfs3.ProcCommit && c.committed(args.File, &d, from, before):
			return
		}
		c.failed[args.File] = true
	}
}

// wrote enters the results of a WRITE, and reports whether it succeeded.
func (c *commits) wrote(args nfs3.RangeArgs, results *xdr.Decoder, from rpc.ServerID) bool {
	var r nfs3.WriteRes
	if r.Parse(results); results.Err() != nil || r.Status != nfs3.OK {
		return false
	}
	c.writes++
	written := unstableRange{args.Offset, args.Offset + uint64(r.Count), from, r.Verifier, c.writes}
	var left []unstableRange
	for _, old := range c.unstable[args.File] {
		below, above := old, old
		below.end, above.start = min(old.end, written.start), max(old.start, written.end)
		left = append(left, below, above)
	}
	if r.Committed == nfs3.Unstable {
		left = append(left, written)
	}
	c.unstable[args.File] = slices.DeleteFunc(left, func(u unstableRange) bool { return u.start >= u.end })
	return true
}

// committed enters the results of a COMMIT that began after so many WRITEs, and reports whether it succeeded.
func (c *commits) committed(file nfs3.Handle, results *xdr.Decoder, from rpc.ServerID, writes uint64) bool {
	var r nfs3.CommitRes
	if r.Parse(results); results.Err() != nil || r.Status != nfs3.OK {
		return false
	}
	c.unstable[file] = slices.DeleteFunc(c.unstable[file], func(u unstableRange) bool {
		return u.server == from && u.verifier == r.Verifier && u.write <= writes
	})
	return true
}

// problems describes, for each file, the first range that is still unstable.
func (c *commits) problems() (problems []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for file, ranges := range c.unstable {
		if len(ranges) > 0 && !c.failed[file] {
			const format = "%d bytes at offset %d were neither committed at server %d, which took them, nor sent again"
			problems = append(problems, fmt.Sprintf(format, ranges[0].end-ranges[0].start, ranges[0].start, ranges[0].server))
		}
	}
	return problems
}
