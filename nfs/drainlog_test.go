package nfs

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func TestAttributesIncludeFinishedWrites(t *testing.T) {
	stat := func(r *rig) (fs.FileInfo, error) { return r.client.Stat(r.t.Context(), "f") }
	list := func(r *rig) (fs.FileInfo, error) {
		entries, err := r.client.ReadDir(r.t.Context(), ".")
		require.NoError(r.t, err)
		return entries[0].Info()
	}
	for name, c := range map[string]struct {
		describe func(*rig) (fs.FileInfo, error)
		proc     nfs3.Proc
		noPlus   bool
	}{
		"Stat":                        {stat, nfs3.ProcLookup, false},
		"ReadDir":                     {list, nfs3.ProcReaddirplus, false},
		"ReadDir without READDIRPLUS": {list, nfs3.ProcLookup, true},
	} {
		for when, closes := range map[string]bool{" while the writer closes": true, " while the file is open": false} {
			t.Run(name+when, func(t *testing.T) {
				r := smallRig(t)
				r.client.protocol.(v3).noReaddirplus.Store(c.noPlus)
				f := r.create("f")
				defer f.Close()
				write(t, f, []byte("text"))
				r.on(c.proc, func(q request) (rpc.Result, error) {
					result, err := q.forward()
					if closes {
						assert.NoError(t, f.Close())
					}
					return result, err
				})
				info, err := c.describe(r)
				require.NoError(t, err)
				assert.EqualValues(t, 4, info.Size())
			})
		}
	}
}

func TestStatPaysNothingForWritesToAnotherFile(t *testing.T) {
	r := smallRig(t)
	r.put("f", nil)
	other := r.create("other")
	write(t, other, []byte("text"))
	r.on(nfs3.ProcLookup, func(q request) (rpc.Result, error) {
		assert.NoError(t, other.Close())
		return q.forward()
	})
	before := r.count(nfs3.ProcGetattr)
	_, err := r.client.Stat(t.Context(), "f")
	require.NoError(t, err)
	assert.Equal(t, before, r.count(nfs3.ProcGetattr))
}
