package check

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/reg"
	"github.com/nfsrdma/nfsrdma/rpc"
	"github.com/nfsrdma/nfsrdma/rpcrdma"
	"github.com/nfsrdma/nfsrdma/sim/server"
	"github.com/nfsrdma/nfsrdma/verbs"
)

func TestEachCheckAloneFindsItsFault(t *testing.T) {
	for _, c := range checks {
		version, faults := nfs.Version42, faults4
		if c.scope&(v4|v42) == 0 {
			version, faults = nfs.Version3, faults3
		}
		t.Run(string(version)+"/"+c.name, func(t *testing.T) {
			t.Parallel()
			f, ok := faults[c.name]
			require.True(t, ok, "every check needs a server that fails it")
			r := newRig(t, f)
			r.options.Version, r.options.MemReg = version, reg.FRMR
			assert.Equal(t, []string{c.name}, r.having()[Wrong])
		})
	}
}

// These pick calls.

func calls(name string) func(*exchange) bool {
	return func(x *exchange) bool { return strings.Contains(" "+x.name+" ", " "+name+" ") }
}

func exactly(name string) func(*exchange) bool {
	return func(x *exchange) bool { return x.name == name }
}

func always(*exchange) bool { return true }

// readChunk returns the Read chunk of an argument, or else that at position zero.
func (x *exchange) readChunk(zero bool) (chunk rpcrdma.Chunk) {
	for _, r := range x.Call.Reads {
		if (r.Position == 0) == zero {
			chunk = append(chunk, r.Segment)
		}
	}
	return chunk
}

func (x *exchange) writeChunk() rpcrdma.Chunk { return slices.Concat(x.Call.Writes...) }

func (x *exchange) privateData() []byte {
	data, _ := x.rig.peers.Load(x.Peer)
	return data.([]byte)
}

// These make the server wrong.

func on(when func(*exchange) bool, after func(*exchange)) fault {
	return fault{when: when, after: after}
}

// flip changes the byte of the reply that is so far from its end.
func flip(fromEnd int) func(*exchange) {
	return func(x *exchange) { x.reply.Body[len(x.reply.Body)-fromEnd] ^= 3 }
}

// zero clears bytes of a result of version 3 that follow its attributes.
func zero(offset, length int) func(*exchange) {
	return func(x *exchange) { clear(x.reply.Body[rpc.ReplyHeaderSize+92+offset:][:length]) }
}

func swapStatus(from, to nfs4.Status) func(*exchange) {
	return func(x *exchange) {
		body, old := x.reply.Body[min(rpc.ReplyHeaderSize, len(x.reply.Body)):], xdr.AppendUint32(nil, uint32(from))
		if bytes.HasPrefix(body, old) {
			copy(body, bytes.ReplaceAll(body, old, xdr.AppendUint32(nil, uint32(to))))
		}
	}
}

func (x *exchange) answer(words ...uint32) {
	body := xdr.AppendWords(xdr.AppendWords(nil, x.Call.XID, 1, 0, 0, 0, 0), words...)
	x.reply = &server.Reply{Header: rpcrdma.Header{XID: x.Call.XID, Credits: 1}, Body: body}
}

// pretend answers a procedure of version 3 with success and no attributes, and does not run it.
func pretend(name string, words int) fault {
	return fault{when: calls(name), before: func(x *exchange) { x.answer(make([]uint32, 1+words)...) }}
}

func failWith(status nfs4.Status) func(*exchange) {
	return func(x *exchange) { x.answer(uint32(status), 0, 0) }
}

func errChunk(x *exchange) {
	x.reply = &server.Reply{Header: rpcrdma.Header{XID: x.Call.XID, Credits: 1, Proc: rpcrdma.ProcError, Error: rpcrdma.Error{Code: rpcrdma.CodeChunk}}}
}

func loseData(x *exchange) {
	x.eachFile(func(ctx context.Context, name string) error { return x.rig.side.Truncate(ctx, name, 0) })
}

// spoilData keeps the size of each file, and changes its first byte.
func spoilData(x *exchange) {
	x.eachFile(func(ctx context.Context, name string) error {
		data, err := x.rig.side.ReadFile(ctx, name)
		if err != nil || len(data) == 0 {
			return err
		}
		data[0] = '!'
		return x.rig.side.WriteFile(ctx, name, data, 0)
	})
}

func loseFiles(x *exchange) { x.eachFile(x.rig.side.Remove) }

func spoilLinks(x *exchange) {
	x.eachFile(func(ctx context.Context, name string) error {
		_ = x.rig.side.Remove(ctx, name)
		return x.rig.side.Symlink(ctx, "elsewhere", name)
	})
}

// spoilReply changes a byte of data, wherever that travels.
func spoilReply(x *exchange) {
	h := &x.reply.Header
	used := slices.DeleteFunc(slices.Concat(slices.Concat(h.Writes...), h.Reply), func(s rpcrdma.Segment) bool { return s.Length < 100 })
	if len(used) > 0 {
		s := used[len(used)-1]
		s.Offset += uint64(s.Length / 2)
		x.Write(s, []byte("!"))
	} else if len(x.reply.Body) > 500 {
		x.reply.Body[len(x.reply.Body)/2] = '!'
	}
}

func misspell(x *exchange) {
	x.reply.Body = bytes.Replace(x.reply.Body, []byte("a-name"), []byte("A-name"), 1)
}

// overfill adds an entry to an inline listing. Both versions encode it alike.
func overfill(x *exchange) {
	if at := madeName.FindIndex(x.reply.Body); at != nil {
		entry := xdr.AppendWords(xdr.AppendOpaque(xdr.AppendWords(nil, 1, 0, 0), noise(100)), 0, 0)
		x.reply.Body = slices.Insert(x.reply.Body, at[0]-16, entry...)
	}
}

func addStrayBytes(x *exchange) { x.reply.Body = append(x.reply.Body, 0, 0, 0, 0) }

func oversend(x *exchange) { x.reply.Body = append(x.reply.Body, make([]byte, 2048)...) }

func flawedCallback(when func(*exchange) bool, flaw server.Flaw) fault {
	return fault{when: when, before: func(x *exchange) { x.rig.server.SendFlawedCallback(flaw) }}
}

// faults3 has a fault for each check that applies to version 3.
var faults3 = map[string]fault{
	"NULL":                     on(calls("NULL"), addStrayBytes),
	"GETATTR":                  on(calls("GETATTR"), flip(81)),
	"LOOKUP":                   on(calls("LOOKUP"), swapStatus(nfs4.ErrNoEnt, nfs4.ErrStale)),
	"ACCESS":                   on(calls("ACCESS"), flip(1)),
	"CREATE":                   pretend("CREATE", 4),
	"SETATTR":                  pretend("SETATTR", 2),
	"WRITE":                    on(calls("WRITE"), loseData),
	"READ":                     on(calls("READ"), spoilReply),
	"COMMIT":                   on(calls("COMMIT"), flip(1)),
	"MKDIR":                    pretend("MKDIR", 4),
	"MKNOD":                    pretend("MKNOD", 4),
	"SYMLINK":                  pretend("SYMLINK", 4),
	"READLINK":                 on(calls("READLINK"), flip(10)),
	"REMOVE":                   pretend("REMOVE", 2),
	"RMDIR":                    pretend("RMDIR", 2),
	"RENAME":                   pretend("RENAME", 4),
	"LINK":                     pretend("LINK", 3),
	"READDIR":                  on(calls("READDIR"), misspell),
	"READDIR within its count": on(calls("READDIR"), overfill),
	"READDIRPLUS":              on(calls("READDIRPLUS"), misspell),
	"FSSTAT":                   on(calls("FSSTAT"), zero(0, 8)),
	"FSINFO":                   on(calls("FSINFO"), zero(0, 4)),
	"PATHCONF":                 on(calls("PATHCONF"), zero(4, 4)),

	"a grant is never zero": on(always, func(x *exchange) { x.reply.Header.Credits = 0 }),
	"all credits at once": {
		config: server.Config{Credits: 2}, when: func(x *exchange) bool { return x.Call.Credits > 1 },
		after: func(x *exchange) {
			if x.reply.Header.Credits = 64; x.rig.overGranted.Swap(true) {
				select { // The Receives stay taken until the further calls have found none.
				case <-x.Context.Done():
				case <-time.After(20 * time.Second):
				}
			}
		},
	},
	"private data": {accept: func(c *verbs.QPConfig) { c.PrivateData[5] |= 0x80 }},
	uninvited: on(always, func(x *exchange) {
		if offered := slices.Concat(x.readChunk(false), x.writeChunk(), x.Call.Reply); len(offered) > 0 {
			x.reply.Invalidate = verbs.Key(offered[0].Handle)
		}
	}),
	readChunk: on(func(x *exchange) bool { return len(x.readChunk(false)) > 0 }, spoilData),
	oddRead:   on(func(x *exchange) bool { return x.readChunk(false).Length()%4 != 0 }, spoilData),
	"Read chunk with its pad": on(func(x *exchange) bool {
		return x.name == "WRITE" && x.readChunk(false).Length() > uint64(binary.BigEndian.Uint32(x.Args[len(x.Args)-4:]))
	}, errChunk),
	splitRead:  on(func(x *exchange) bool { return len(x.readChunk(false)) > 1 }, spoilData),
	longCall:   on(func(x *exchange) bool { return len(x.readChunk(true)) > 0 }, spoilData),
	splitLong:  on(func(x *exchange) bool { return len(x.readChunk(true)) > 1 }, spoilData),
	writeChunk: on(func(x *exchange) bool { return len(x.writeChunk()) > 0 }, spoilReply),
	oddWrite:   {config: server.Config{Personality: server.RFC5666}},
	splitWrite: on(func(x *exchange) bool { return len(x.writeChunk()) > 1 }, spoilReply),
	"Write chunk partly used": on(func(x *exchange) bool { return len(x.writeChunk()) > 1 }, func(x *exchange) {
		x.reply.Header.Writes[0] = slices.DeleteFunc(x.reply.Header.Writes[0], func(s rpcrdma.Segment) bool { return s.Length == 0 })
	}),
	"Write chunk unused": on(calls("READ"), func(x *exchange) {
		if failed := binary.BigEndian.Uint32(x.Message()[rpc.ReplyHeaderSize:]) != 0; failed {
			x.reply.Header.Writes = x.Call.Writes
		}
	}),
	replyChunk: on(func(x *exchange) bool { return len(x.Call.Reply) > 0 }, spoilReply),
	splitReply: on(func(x *exchange) bool { return len(x.Call.Reply) > 1 }, spoilReply),
	"Reply chunk for a short reply": on(calls("NULL"), func(x *exchange) {
		x.reply.Header.Proc, x.reply.Header.Reply, x.reply.Body = rpcrdma.ProcMsg, nil, slices.Clone(x.Message())
	}),
	"listing by Reply chunk":        on(func(x *exchange) bool { return x.name == "READDIRPLUS" && len(x.Call.Reply) > 0 }, errChunk),
	"SYMLINK by Read chunk":         on(func(x *exchange) bool { return x.name == "SYMLINK" && len(x.Call.Reads) > 0 }, spoilLinks),
	"READLINK by Write chunk":       on(func(x *exchange) bool { return x.name == "READLINK" && len(x.Call.Writes) > 0 }, spoilReply),
	"calls at the inline threshold": on(func(x *exchange) bool { return len(x.Call.Reads) == 0 && len(x.Args) > 3600 }, spoilData),
	"replies at the inline threshold": on(calls("READ"), func(x *exchange) {
		if rpcrdma.MinHeaderSize+len(x.reply.Body) == usualInline {
			spoilReply(x)
		}
	}),
	"client with small Receives":  on(func(x *exchange) bool { return bytes.HasSuffix(x.privateData(), []byte{0, 0}) }, oversend),
	"client without private data": on(func(x *exchange) bool { return len(x.privateData()) == 0 }, oversend),
	invalidation: on(always, func(x *exchange) {
		if x.reply.Invalidate != 0 {
			x.reply.Invalidate ^= 1 << 20
		}
	}),
	"remote invalidation is announced": {config: server.Config{Personality: server.Linux}},
	"READ resent after a cut":          on(func(x *exchange) bool { return x.name == "READ" && x.resent }, spoilReply),
	"resent REMOVE runs once":          on(func(x *exchange) bool { return x.name == "REMOVE" && x.resent }, failWith(nfs4.ErrIO)),
	"largest chunks":                   on(func(x *exchange) bool { return x.writeChunk().Length() > 32<<10 }, spoilReply),
}

// faults4 has one for each of the others.
var faults4 = map[string]fault{
	"NULL": on(calls("NULL"), addStrayBytes),
	"EXCHANGE_ID, CREATE_SESSION, SEQUENCE, RECLAIM_COMPLETE": on(exactly("SEQUENCE"), flip(17)),
	"DESTROY_SESSION, DESTROY_CLIENTID":                       on(always, swapStatus(nfs4.ErrBadSession, nfs4.ErrSeqMisordered)),

	"BIND_CONN_TO_SESSION": on(calls("BIND_CONN_TO_SESSION"), flip(5)),
	"PUTFH, GETFH":         on(calls("GETFH"), flip(5)),
	"SAVEFH, RESTOREFH":    on(calls("RESTOREFH"), flip(5)),
	"PUTROOTFH":            on(calls("PUTROOTFH"), failWith(nfs4.ErrNotSupp)),
	"GETATTR":              on(calls("GETATTR"), flip(17)),
	"VERIFY, NVERIFY":      on(calls("VERIFY"), swapStatus(nfs4.ErrNotSame, nfs4.OK)),
	"LOOKUP":               on(calls("LOOKUP"), swapStatus(nfs4.ErrNoEnt, nfs4.ErrStale)),
	"LOOKUPP":              on(calls("LOOKUPP"), flip(5)),
	"ACCESS":               on(calls("ACCESS"), flip(1)),
	"OPEN":                 on(calls("OPEN"), loseFiles),
	"SETATTR":              on(calls("SETATTR"), loseData),
	"WRITE":                on(calls("WRITE"), loseData),
	"READ":                 on(calls("READ"), spoilReply),
	twoReads:               on(calls("READ READ"), flip(10)),
	"CLOSE":                on(calls("CLOSE"), failWith(nfs4.ErrBadStateid)),
	"COMMIT":               on(calls("COMMIT"), flip(1)),
	"CREATE":               on(calls("CREATE"), loseFiles),
	"READLINK":             on(calls("READLINK"), flip(10)),
	"REMOVE": on(calls("REMOVE"), func(x *exchange) {
		assert.NoError(x.rig.t, x.rig.side.Mkdir(x.rig.t.Context(), x.dir()+"/"+string(madeName.Find(x.Args)), dirMode))
	}),
	"RENAME":                     on(calls("RENAME"), loseFiles),
	"LINK":                       on(calls("LINK"), loseFiles),
	"READDIR":                    on(calls("READDIR"), misspell),
	"READDIR within its count":   on(calls("READDIR"), overfill),
	"LOCK, LOCKT, LOCKU":         on(calls("LOCKT"), swapStatus(nfs4.ErrDenied, nfs4.OK)),
	"TEST_STATEID, FREE_STATEID": on(calls("TEST_STATEID"), func(x *exchange) { clear(x.reply.Body[len(x.reply.Body)-4:]) }),
	"CB_RECALL, DELEGRETURN": flawedCallback(func(x *exchange) bool {
		return calls("OPEN")(x) && x.rig.server.Stats().Delegations > 0
	}, server.UnknownDelegation),
	"CB_NOTIFY_LOCK":          flawedCallback(calls("LOCK"), server.UnknownSession),
	"resent RENAME runs once": on(func(x *exchange) bool { return calls("RENAME")(x) && x.resent }, failWith(nfs4.ErrNoEnt)),
	"ALLOCATE":                on(calls("ALLOCATE"), loseData),
	"DEALLOCATE":              on(calls("DEALLOCATE"), spoilData),
	"SEEK":                    on(calls("SEEK"), flip(1)),
	"COPY":                    on(calls("COPY"), spoilData),

	"SETXATTR, GETXATTR, LISTXATTRS, REMOVEXATTR": on(calls("GETXATTR"), flip(10)),
	"position-zero and Read chunk together": on(func(x *exchange) bool {
		return len(x.readChunk(true)) > 0 && len(x.readChunk(false)) > 0
	}, errChunk),
	"two READs and one Write chunk":  on(func(x *exchange) bool { return calls("READ READ")(x) && len(x.Call.Writes) > 0 }, flip(10)),
	"16 segments in each chunk":      on(func(x *exchange) bool { return len(x.Call.Reply) > 15 }, errChunk),
	"CREATE of a link by Read chunk": on(func(x *exchange) bool { return calls("CREATE")(x) && len(x.Call.Reads) > 0 }, spoilLinks),
	"READLINK by Write chunk":        on(func(x *exchange) bool { return calls("READLINK")(x) && len(x.Call.Writes) > 0 }, spoilReply),
}
