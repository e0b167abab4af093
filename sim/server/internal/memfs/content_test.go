package memfs_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/block"
	"github.com/nfsrdma/nfsrdma/sim/server/internal/memfs"
)

const mib = 1 << 20

// A model is a file as two plain slices: what readers see, and what a crash leaves.
type model struct {
	tree
	random       *rand.Rand
	live, stable []byte
}

func resized(b []byte, n int) []byte {
	return append(b[:min(len(b), n)], make([]byte, max(n-len(b), 0))...)
}

func overwritten(b []byte, offset int, data []byte) []byte {
	b = resized(b, max(len(b), offset+len(data)))
	copy(b[offset:], data)
	return b
}

func (m *model) pick(values ...int) int { return values[m.random.IntN(len(values))] }

func (m *model) step() {
	file := m.handle("f")
	offset := m.pick(0, mib) + m.pick(0, 0, 0, 1, 5000, mib-3)
	switch m.random.IntN(8) {
	case 0:
		m.ok(m.Commit(alice, nfs3.RangeArgs{File: file}).Status)
		m.stable = slices.Clone(m.live)
	case 1:
		m.Crash()
		m.live = slices.Clone(m.stable)
	case 2:
		m.ok(m.set(alice, "f", nfs3.SetAttr{SetSize: true, Size: uint64(offset)}))
		m.live, m.stable = resized(m.live, offset), resized(m.stable, offset)
	default:
		b := block.Get(m.pick(1, 7, 4096, 40_000, mib, mib+9))
		copy(b.Data, bytes.Repeat([]byte{byte(m.random.Uint32()), 1, 2}, len(b.Data)/3+1))
		args := nfs3.WriteArgs{File: file, Offset: uint64(offset), Stable: nfs3.Stability(m.pick(0, 0, 2))}
		if m.live = overwritten(m.live, offset, b.Data); args.Stable != nfs3.Unstable {
			m.stable = overwritten(m.stable, offset, b.Data)
		}
		m.ok(m.Write(alice, args, block.Span{Data: b.Data, Block: b}).Status)
		b.Release()
	}
}

func TestAFileMatchesItsModelThroughWritesTruncationsAndCrashes(t *testing.T) {
	for seed := range uint64(4) {
		m := &model{tree: newTree(t, "f"), random: rand.New(rand.NewPCG(seed, 0))}
		for step := range 40 {
			// Spans taken before a change must not see it.
			want := slices.Clone(m.live)
			r, spans := m.read(alice, 0, 8*mib)
			m.step()
			require.True(t, r.EOF && bytes.Equal(want, drain(spans)), "seed %d, step %d", seed, step)
		}
		m.ok(m.Remove(alice, m.at("f")).Status)
		assert.Equal(t, newTree(t).free(), m.free(), "seed %d", seed)
	}
}

func TestAnAlignedWriteAndItsReadCopyNothing(t *testing.T) {
	tr := newTree(t, "f")
	call := block.Get(100 + mib)
	data := call.Data[100:]
	tr.ok(tr.Write(alice, nfs3.WriteArgs{File: tr.handle("f"), Offset: mib}, block.Span{Data: data, Block: call}).Status)
	call.Release()
	_, spans := tr.read(alice, mib, mib)
	require.Len(t, spans, 1)
	assert.Same(t, &data[0], &spans[0].Data[0])
}

func TestHolesTakeNoRoom(t *testing.T) {
	tr := newTree(t, "f")
	r := tr.write(alice, "f", 1<<50, []byte("end"))
	assert.Equal(t, [3]uint64{0, 1<<50 + 3, 4096}, [3]uint64{r.Wcc.Before.Size, r.Wcc.After.Size, r.Wcc.After.Used})
	assert.NotEqual(t, r.Wcc.Before.Mtime, r.Wcc.After.Mtime)
	read, spans := tr.read(alice, 1<<50-2, 4)
	assert.False(t, read.EOF)
	assert.Equal(t, "\x00\x00en", string(drain(spans)))
	read, spans = tr.read(alice, math.MaxUint64, 4)
	assert.True(t, read.EOF)
	assert.Empty(t, spans)
	assert.Equal(t, nfs3.ErrFBig, tr.write(alice, "f", math.MaxUint64, []byte("x")).Status)
	assert.Equal(t, nfs3.ErrFBig, tr.set(alice, "f", nfs3.SetAttr{SetSize: true, Size: 1 << 63}))
}

func TestTheCapBoundsDataAndFiles(t *testing.T) {
	tr := tree{memfs.New(10_000).NewNode(1), t}
	tr.ok(tr.create(alice, "f").Status)
	room := make([]byte, tr.free())
	assert.Equal(t, nfs3.ErrNoSpc, tr.write(alice, "f", 1, room).Status)
	assert.Zero(t, tr.attr("f").Size)
	tr.ok(tr.write(alice, "f", 0, room).Status)
	tr.ok(tr.write(alice, "f", 0, room).Status)
	assert.Equal(t, nfs3.ErrNoSpc, tr.create(alice, "g").Status)
	assert.Equal(t, nfs3.ErrNoSpc, tr.Link(alice, nfs3.LinkArgs{File: tr.handle("f"), Link: tr.at("g")}).Status)
	tr.ok(tr.rename(alice, "f", "g"))
	tr.ok(tr.Remove(alice, tr.at("g")).Status)
	tr.ok(tr.create(alice, "h").Status)
}
