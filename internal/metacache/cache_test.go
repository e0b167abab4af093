package metacache

import (
	"io/fs"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/rpc"
)

// A fixture is a cache with a clock that moves by a nanosecond at each reading, and otherwise only when told to.
type fixture struct {
	*Cache[string]
	time      Instant
	unflushed int64
	changes   []bool
}

func newFixture() *fixture {
	x := new(fixture)
	x.Cache = New(Config[string]{
		FileMin: 3 * time.Second, FileMax: 20 * time.Second, DirMin: 30 * time.Second, DirMax: time.Minute,
		KeepMissing:  true,
		Now:          func() Instant { x.time++; return x.time },
		UnflushedEnd: func(string) int64 { return x.unflushed },
		Changed:      func(_ *File[string], certain bool) { x.changes = append(x.changes, certain) },
	})
	return x
}

// version returns the attributes of a file after its nth change.
func version(mode fs.FileMode, n int64) Attr {
	return Attr{Mode: mode, Size: n, Ctime: time.Unix(n, 0)}
}

func step(mode fs.FileMode, from, to int64) Update {
	return Update{&Stamp{Size: from, Ctime: time.Unix(from, 0)}, new(version(mode, to))}
}

func TestLifetimeDoublesUntilAChange(t *testing.T) {
	x := newFixture()
	var seconds []float64
	for _, n := range []int64{1, 1, 1, 1, 1, 2, 2} {
		left := x.Add("f", version(0, n), x.Now()).TimeLeft().Round(time.Second)
		seconds, x.time = append(seconds, left.Seconds()), x.time+left
	}
	assert.Equal(t, []float64{3, 6, 12, 20, 20, 3, 6}, seconds)
	assert.Equal(t, []bool{true}, x.changes)
}

func TestOvertakenReplyIsIgnored(t *testing.T) {
	x := newFixture()
	early := x.Now()
	f := x.Add("f", version(0, 2), x.Now())
	f.Absorb(version(0, 1), early)
	assert.EqualValues(t, 2, f.Size())
	assert.Empty(t, x.changes)
}

func TestOwnWritesAreToldFromAnothers(t *testing.T) {
	for name, c := range map[string]struct {
		replies []Update
		changes []bool
	}{
		"in order":        {[]Update{step(0, 1, 2), step(0, 2, 3), step(0, 3, 4)}, nil},
		"overtaking":      {[]Update{step(0, 3, 4), step(0, 2, 3), step(0, 1, 2)}, nil},
		"another between": {[]Update{step(0, 1, 2), step(0, 3, 4)}, []bool{true}},
	} {
		x := newFixture()
		f := x.Add("f", version(0, 1), x.Now())
		f.Wrote(4)
		for _, u := range c.replies {
			assert.False(t, f.AbsorbWrite(u), name)
		}
		require.False(t, f.Unflushed())
		f.Absorb(version(0, 4), x.Now())
		assert.Equal(t, c.changes, x.changes, name)
	}
}

func TestReplyDuringAWriteNeitherShrinksTheFileNorVouchesForIt(t *testing.T) {
	x := newFixture()
	f := x.Add("f", version(0, 1), x.Now())
	x.unflushed = 100
	f.Wrote(100)
	f.Absorb(version(0, 2), x.Now())
	assert.EqualValues(t, 100, f.Size())
	assert.Equal(t, []bool{false}, x.changes)
	assert.True(t, f.AbsorbWrite(Update{After: new(version(0, 100))}))
}

func TestNamesOutliveOnlyTheClientsOwnEdits(t *testing.T) {
	x := newFixture()
	dir, f := x.Add("d", version(fs.ModeDir, 1), x.Now()), x.Add("f", version(0, 1), x.Now())
	known := func() (names []string) {
		for _, base := range []string{"there", "missing", "never asked"} {
			if child, ok := dir.Child(base, time.Hour); ok {
				assert.Equal(t, base == "there", child == f)
				names = append(names, base)
			}
		}
		return names
	}
	for _, end := range []func(){
		func() { dir.AbsorbEdit(step(fs.ModeDir, 7, 8)) },
		func() { dir.Absorb(version(fs.ModeDir, 9), x.Now()) },
		func() { x.time += time.Minute },
		x.ExpireAll,
	} {
		dir.SetChild("there", f, x.Now())
		dir.SetChild("missing", nil, x.Now())
		dir.AbsorbEdit(step(fs.ModeDir, dir.Attr.Size, dir.Attr.Size+1))
		require.Equal(t, []string{"there", "missing"}, known())
		end()
		assert.Empty(t, known())
	}
}

func TestRightsBelongToOneCredentialAndOneMode(t *testing.T) {
	x := newFixture()
	alice, bob := rpc.AuthSys{UID: 1}.Credential(), rpc.AuthSys{UID: 2}.Credential()
	f := x.Add("f", version(0o644, 1), x.Now())
	asked := x.Now()
	f.SetRights(alice, 5, asked)
	rights, cached := f.Rights(alice)
	assert.True(t, cached)
	assert.EqualValues(t, 5, rights)
	_, cached = f.Rights(bob)
	assert.False(t, cached)

	f.Absorb(version(0o600, 1), x.Now())
	f.SetRights(alice, 5, asked)
	_, cached = f.Rights(alice)
	assert.False(t, cached, "an answer from before the chmod")
}

func TestScanFindsACircleOfAnyLength(t *testing.T) {
	for length := uint64(2); length < 40; length++ {
		var s Scan
		var err error
		for page := uint64(0); err == nil; page++ {
			require.Less(t, page, 4*length)
			err = s.Advance(Cursor{Cookie: 1 + page%length}, false)
		}
		assert.ErrorIs(t, err, ErrCircle)
	}
	assert.NoError(t, CheckEntries(2, 2))
	assert.ErrorIs(t, CheckEntries(3, 2), syscall.EOVERFLOW)
}

func TestAFullCacheStartsAgainAndDistrustsEarlierReplies(t *testing.T) {
	x := newFixture()
	x.MaxFiles = 2
	asked := x.Now()
	x.Add("a", version(0, 1), asked)
	x.Add("b", version(0, 1), asked)
	assert.Zero(t, x.Add("c", version(0, 1), asked).TimeLeft())
	assert.Nil(t, x.Get("a"))
	assert.Positive(t, x.Add("d", version(0, 1), x.Now()).TimeLeft())
}
