package hca_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
	"github.com/nfsrdma/nfsrdma/verbs/verbstest"
)

func TestPageListCoversWhatTheRulesAllow(t *testing.T) {
	type ranges [][2]int
	for name, c := range map[string]struct {
		pieces       ranges
		plain, gappy int
	}{
		"exactly MaxPages":      {ranges{{0, 4 * page}}, 4 * page, 4 * page},
		"one byte more":         {ranges{{0, 4*page + 1}}, 4 * page, 4 * page},
		"unaligned start":       {ranges{{1, 4*page + 1}}, 4*page - 1, 4*page - 1},
		"meeting on pages":      {ranges{{page - 5, page}, {3 * page, 3*page + 7}}, 12, 12},
		"first ends in a page":  {ranges{{0, 5}, {page, page + 7}}, 5, 12},
		"next starts in a page": {ranges{{0, page}, {2*page + 1, 2*page + 8}}, page, page + 7},
		"a page for each piece": {ranges{{0, 1}, {2, 3}, {4, 5}, {6, 7}, {8, 9}}, 1, 4},
		"last is cut short":     {ranges{{0, 3 * page}, {4 * page, 6 * page}}, 4 * page, 4 * page},
	} {
		t.Run(name, func(t *testing.T) {
			eachLink(t, func(t *testing.T, config hca.Config) {
				for gaps, want := range map[bool]int{false: c.plain, true: c.gappy} {
					config.Profile.MaxPages, config.Profile.Gaps = 4, gaps
					memory := aligned(6 * page)
					var pieces [][]byte
					for _, r := range c.pieces {
						pieces = append(pieces, memory[r[0]:r[1]])
					}
					checkPageList(t, config, pieces, want)
					for _, piece := range pieces {
						clear(piece)
					}
					assert.True(t, zero(memory), "a byte landed between the pieces")
				}
			})
		})
	}
}

// checkPageList checks that a region covers the first want bytes of pieces, for Writes and for Reads.
func checkPageList(t *testing.T, config hca.Config, pieces [][]byte, want int) {
	_, a, b := pair(t, config)
	_, segment := bind(t, a, remote, pieces...)
	require.EqualValues(t, want, segment.Length, "gaps: %v", config.Profile.Gaps)
	a.Sync(b)
	data, back := noise(want), make([]byte, want)
	b.Do(rdma(b, verbs.OpWrite, data, segment))
	b.Do(rdma(b, verbs.OpRead, back, segment))
	a.QP.Disconnect()
	assert.Equal(t, data, back)
	all := bytes.Join(pieces, nil)
	assert.Equal(t, data, all[:want])
	assert.True(t, zero(all[want:]))
}

func TestPageListLongerThanOneSystemCallTakes(t *testing.T) {
	eachLink(t, func(t *testing.T, config hca.Config) {
		const count = 3000
		config.Profile.MaxPages, config.Profile.Gaps = count, true
		memory, pieces := aligned(2*count), make([][]byte, count)
		for i := range pieces {
			pieces[i] = memory[2*i:][:1]
		}
		checkPageList(t, config, pieces, count)
	})
}

func TestWindowNeedsRegisteredMemoryAndTheTeardownOrder(t *testing.T) {
	eachLink(t, func(t *testing.T, config hca.Config) {
		config.Profile = hca.MemoryWindows()
		_, a, _ := pair(t, config)
		memory := aligned(2 * page)
		a.Register(memory, verbs.LocalWrite)
		pool := a.Register(memory[1:page], verbs.LocalWrite|verbs.WindowBind)
		for _, outside := range [][]byte{memory[page:], memory[:page], memory[1 : page+1]} {
			_, err := a.FastRegion().Map([][]byte{outside}, remote)
			require.ErrorIs(t, err, verbs.ErrNotRegistered)
		}
		window, segment := bind(t, a, remote, memory[1:9], memory[9:20])
		assert.EqualValues(t, 8, segment.Length, "a window is one range")

		require.ErrorIs(t, pool.Close(), verbs.ErrBusy)
		require.ErrorIs(t, a.QP.Close(), verbs.ErrBusy)
		require.NoError(t, window.Close())
		require.NoError(t, a.QP.Close())
		require.NoError(t, pool.Close())
	})
}

func TestWindowCannotBindToMemoryDeregisteredSinceMap(t *testing.T) {
	_, a, _ := pair(t, hca.Config{Fabric: hca.NewFabric(), Profile: hca.MemoryWindows()})
	memory, window := aligned(page), a.FastRegion()
	pool := a.Register(memory, verbs.WindowBind)
	_, err := window.Map([][]byte{memory}, verbs.RemoteRead)
	require.NoError(t, err)
	require.NoError(t, pool.Close())
	a.Post(verbs.SendRequest{Op: verbs.OpFastRegister, Region: window})
	assert.ErrorIs(t, a.Next().Err, verbs.ErrRegionState)
}

func TestFastRegionsRunOutAndComeBack(t *testing.T) {
	profile := hca.BothModes()
	profile.MaxFastRegions = 2
	device := open(t, hca.Config{Profile: profile})
	a, b := verbstest.NewEnd(t, device), verbstest.NewEnd(t, device)
	first := a.FastRegion()
	b.FastRegion()
	require.NoError(t, first.Close())
	require.NoError(t, first.Close())
	b.FastRegion()
	_, err := a.PD.AllocFastRegion()
	assert.ErrorIs(t, err, verbs.ErrExhausted)
}

func TestPinningCountsWholePagesAndOverlapsTwice(t *testing.T) {
	profile := hca.BothModes()
	profile.MaxPinned = 4 * page
	device := open(t, hca.Config{Profile: profile})
	e, memory := verbstest.NewEnd(t, device), aligned(2*page)
	straddling := e.Register(memory[page-1:page+1], 0)
	assert.EqualValues(t, 2*page, device.Stats().Pinned)
	e.Register(memory, 0)
	assert.EqualValues(t, 4*page, device.Stats().Pinned)

	_, err := e.PD.Register(memory[:1], 0)
	require.ErrorIs(t, err, verbs.ErrExhausted)
	assert.Equal(t, &verbs.PinError{Need: page, Limit: 4 * page}, err)
	require.NoError(t, straddling.Close())
	e.Register(memory[:1], 0)
	assert.EqualValues(t, 3*page, device.Stats().Pinned)
}

func TestKeyOfAnotherDomainOrQueuePairIsRefused(t *testing.T) {
	for _, op := range []verbs.Opcode{verbs.OpWrite, verbs.OpRead, verbs.OpSendInvalidate} {
		for _, other := range []string{"domain", "queue pair"} {
			t.Run(op.String()+"/"+other, func(t *testing.T) {
				eachLink(t, func(t *testing.T, config hca.Config) {
					device, owner, _ := pair(t, config)
					memory := aligned(8)
					_, segment := bind(t, owner, remote, memory)
					a := verbstest.NewEnd(t, device)
					own := a.PD
					if other == "queue pair" {
						a.PD = owner.PD
					} else if op != verbs.OpSendInvalidate {
						segment = owner.Register(memory, remote).Remote()
					}
					b := connect(t, a, config)
					a.Sync(b)
					a.Receive(1, 8)
					a.PD = own

					local := noise(8)
					b.Post(rdma(b, op, local, segment))
					require.ErrorIs(t, a.Failure(), verbs.ErrRemoteAccess)
					require.ErrorIs(t, b.Failure(), verbs.ErrRemoteAccess)
					assert.True(t, zero(memory))
					assert.Equal(t, noise(8), local)
					owner.Do(emptyWrite(0))
					assert.Zero(t, device.Stats().RemoteInvalidations)
				})
			})
		}
	}
}

func TestExposedListsValidRegionsWithRemoteRights(t *testing.T) {
	device, a, _ := pair(t, hca.Config{Fabric: hca.NewFabric()})
	memory := aligned(30)
	a.Register(memory, verbs.LocalWrite|verbs.ReadSink)
	_, err := a.FastRegion().Map([][]byte{memory}, remote)
	require.NoError(t, err)
	assert.Empty(t, device.Exposed())

	fast, segment := bind(t, a, verbs.RemoteWrite, memory[10:20])
	exposed := device.Exposed()
	require.Equal(t, []hca.Exposure{{Segment: segment, Access: verbs.RemoteWrite, Memory: [][]byte{memory[10:20]}}}, exposed)
	a.Do(verbs.SendRequest{Op: verbs.OpLocalInvalidate, Region: fast})
	assert.Empty(t, device.Exposed())
	for r, want := range map[[2]int]bool{{0, 10}: false, {0, 11}: true, {19, 30}: true, {20, 30}: false, {15, 15}: false} {
		assert.Equal(t, want, exposed[0].Overlaps(memory[r[0]:r[1]]), r)
	}

	registered := a.Register(memory, verbs.RemoteRead)
	assert.Len(t, device.Exposed(), 1)
	require.NoError(t, registered.Close())
	assert.Empty(t, device.Exposed())
}

func TestWindowObeysSendWithInvalidate(t *testing.T) {
	eachLink(t, func(t *testing.T, config hca.Config) {
		config.Profile = hca.MemoryWindows()
		device, a, b := pair(t, config)
		a.Sync(b)
		memory := aligned(page)
		a.Register(memory, verbs.WindowBind)
		_, segment := bind(t, a, remote, memory)
		a.Receive(1, 1)
		b.Do(verbs.SendRequest{Op: verbs.OpSendInvalidate, Remote: segment})
		assert.Equal(t, verbs.Completion{ID: 1, Op: verbs.OpReceive, Invalidated: segment.Key, HasInvalidated: true}, a.Next())
		assert.Empty(t, device.Exposed())
	})
}
