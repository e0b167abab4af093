package nfs

import (
	"fmt"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func names(entries []fs.DirEntry) (names []string) {
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

// script answers READDIRPLUS with the page that next gives for its cookie. Each verifier is the last cookie's double.
func (r *rig) script(next func(cookie uint64) (entries []nfs3.Entry, eof bool)) {
	r.on(nfs3.ProcReaddirplus, func(q request) (rpc.Result, error) {
		var args nfs3.ReaddirplusArgs
		args.Parse(q.args())
		assert.Equal(r.t, 2*args.Cookie, args.Verifier)
		assert.GreaterOrEqual(r.t, len(q.Reply), rpc.ReplyHeaderSize+100+int(args.MaxCount), "Linux overshoots")
		entries, eof := next(args.Cookie)
		var res nfs3.ReaddirRes
		var list []byte
		for _, e := range entries {
			list = nfs3.EntryPlus{Entry: e, Attr: nfs3.PostOpAttr{Present: true}}.Append(list)
			res.Verifier = 2 * e.Cookie
		}
		return q.answer(nfs3.AppendDirEnd(append(res.Append(nil), list...), eof), 0)
	})
}

func TestListingSpansPagesWithAndWithoutReaddirplus(t *testing.T) {
	r := smallRig(t)
	var want []string
	for i := range 150 {
		want = append(want, fmt.Sprintf("%040d", i))
		require.NoError(t, r.client.Mkdir(t.Context(), want[i], 0o755))
	}
	for _, lookups := range []int{0, len(want)} {
		entries, err := r.client.ReadDir(t.Context(), "/")
		require.NoError(t, err)
		assert.Equal(t, want, names(entries))
		assert.True(t, entries[0].IsDir())
		assert.Equal(t, lookups, r.count(nfs3.ProcLookup))
		r.on(nfs3.ProcReaddirplus, func(q request) (rpc.Result, error) { return q.refuse(nfs3.ErrNotSupp) })
	}
	assert.Greater(t, r.count(nfs3.ProcReaddir), 1)
}

func TestHugeCookiesAndChangingVerifiersListEachNameOnce(t *testing.T) {
	r := smallRig(t)
	r.script(func(cookie uint64) ([]nfs3.Entry, bool) {
		i := uint8(cookie)
		return []nfs3.Entry{{Name: []string{".", "b", "..", "a"}[i], Cookie: 1<<63 + uint64(i) + 1}}, i == 3
	})
	entries, err := r.client.ReadDir(t.Context(), ".")
	require.NoError(t, err)
	assert.Equal(t, []string{"a", "b"}, names(entries))
	assert.Equal(t, 4, r.count(nfs3.ProcReaddirplus))
}

func TestListingThatLeadsNowhereIsAnError(t *testing.T) {
	for name, next := range map[string]func(uint64) []nfs3.Entry{
		"empty pages":     func(uint64) []nfs3.Entry { return nil },
		"repeated cookie": func(uint64) []nfs3.Entry { return []nfs3.Entry{{Name: "a", Cookie: 7}} },
		"back to start":   func(c uint64) []nfs3.Entry { return []nfs3.Entry{{Name: "a", Cookie: (c + 1) % 3}} },
		"circle":          func(c uint64) []nfs3.Entry { return []nfs3.Entry{{Name: "a", Cookie: c%3 + 1}} },
	} {
		r := smallRig(t)
		r.script(func(cookie uint64) ([]nfs3.Entry, bool) { return next(cookie), false })
		_, err := r.client.ReadDir(t.Context(), ".")
		require.ErrorIs(t, err, rpc.ErrProtocol, name)
		assert.Less(t, r.count(nfs3.ProcReaddirplus), 10, name)
	}
}

func TestNamesThatAreNotOneElementAreAnError(t *testing.T) {
	r := smallRig(t)
	for _, name := range []string{"", "../x", "/", "a\x00"} {
		r.script(func(uint64) ([]nfs3.Entry, bool) { return []nfs3.Entry{{Name: name, Cookie: 1}}, true })
		entries, err := r.client.ReadDir(t.Context(), ".")
		require.ErrorIs(t, err, rpc.ErrProtocol)
		assert.Empty(t, entries)
	}
}

func TestDisownedCookieRestartsTheListingAFewTimes(t *testing.T) {
	r := smallRig(t)
	r.on(nfs3.ProcReaddirplus, func(q request) (rpc.Result, error) { return q.refuse(nfs3.ErrBadCookie) })
	_, err := r.client.ReadDir(t.Context(), ".")
	require.ErrorIs(t, err, Status(nfs3.ErrBadCookie))
	assert.Equal(t, maxRelistings, r.count(nfs3.ProcReaddirplus))
}

func TestDirectoryThatMayNotBeSearchedStillListsItsNames(t *testing.T) {
	r := smallRig(t)
	r.plant(nil)
	require.NoError(t, r.client.Chmod(t.Context(), "d", 0o400))
	r.client.protocol.(v3).noReaddirplus.Store(true)
	entries, err := r.client.ReadDir(t.Context(), "d")
	require.NoError(t, err)
	require.Equal(t, []string{"e"}, names(entries))
	_, err = entries[0].Info()
	assert.ErrorIs(t, err, fs.ErrPermission)
}
