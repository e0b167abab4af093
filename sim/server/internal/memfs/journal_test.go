package memfs_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
)

// A change is a WRITE, or without data a truncation to offset. holder is nil once the change is stable.
type change struct {
	holder *memfs.Node
	offset int
	data   []byte
}

// replay returns the bytes that history leaves from offset base on, and the size.
func replay(history []change, base int) (data []byte, size int) {
	for _, c := range history {
		if c.data == nil {
			data, size = resized(data, c.offset-base), c.offset
		} else {
			data, size = overwritten(data, c.offset-base, c.data), max(size, c.offset+len(c.data))
		}
	}
	return data, size
}

// The file must always be what the history gives if the lost WRITEs had never been made.
func TestEachNodeCommitsAndLosesOnlyItsOwnWrites(t *testing.T) {
	const base, span = mib - 50, 100 // The work straddles two blocks.
	for seed := range uint64(8) {
		random, tr := rand.New(rand.NewPCG(seed, 0)), newTree(t, "f")
		nodes, file := []*memfs.Node{tr.Node, tr.NewNode(1), tr.NewNode(1)}, tr.handle("f")
		var history []change
		for step := range 100 {
			node, offset := nodes[random.IntN(len(nodes))], base+random.IntN(span)
			switch n := random.IntN(16); {
			case n < 2:
				tr.ok(node.Commit(alice, nfs3.RangeArgs{File: file}).Status)
				for i := range history {
					if history[i].holder == node {
						history[i].holder = nil
					}
				}
			case n < 4:
				node.Crash()
				history = slices.DeleteFunc(history, func(c change) bool { return c.holder == node })
			case n < 5:
				tr.ok(tr.set(alice, "f", nfs3.SetAttr{SetSize: true, Size: uint64(offset)}))
				history = append(history, change{offset: offset})
			default:
				c := change{node, offset, bytes.Repeat([]byte{byte(1 + step)}, 1+random.IntN(span/2))}
				args := nfs3.WriteArgs{File: file, Offset: uint64(offset)}
				if n < 7 {
					c.holder, args.Stable = nil, nfs3.FileSync
				}
				tr.ok(node.Write(alice, args, block.Span{Data: c.data}).Status)
				history = append(history, c)
			}
			want, size := replay(history, base)
			r, spans := tr.read(alice, base, 2*span)
			require.Equal(t, string(want), string(drain(spans)), "seed %d, step %d", seed, step)
			require.EqualValues(t, size, r.Attr.Size, "seed %d, step %d", seed, step)
		}
		tr.ok(tr.Remove(alice, tr.at("f")).Status)
		assert.Equal(t, newTree(t).free(), tr.free(), "seed %d", seed)
	}
}
