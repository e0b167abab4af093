package verbstest

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/verbs"
)

// An exposer exposes buf to the peer in one of the two ways, and returns how to take it back.
type exposer func(e *End, buf []byte, access verbs.Access) (_ verbs.Segment, revoke func())

func exposeRegistered(e *End, buf []byte, access verbs.Access) (verbs.Segment, func()) {
	region := e.Register(buf, access)
	return region.Remote(), func() { require.NoError(e.t, region.Close()) }
}

func exposeFast(e *End, buf []byte, access verbs.Access) (verbs.Segment, func()) {
	region := e.FastRegion()
	return e.bind(region, e.bindable(buf), access), func() { e.Do(verbs.SendRequest{Op: verbs.OpLocalInvalidate, Region: region}) }
}

// bindable makes buf fit for a fast region.
func (e *End) bindable(buf []byte) []byte {
	if e.Device.Attributes().FastRegistration == verbs.MemoryWindows {
		e.Register(buf, verbs.WindowBind)
	}
	return buf
}

func (e *End) bind(region verbs.FastRegion, buf []byte, access verbs.Access) verbs.Segment {
	e.t.Helper()
	segment, err := region.Map([][]byte{buf}, access)
	require.NoError(e.t, err)
	require.EqualValues(e.t, len(buf), segment.Length)
	e.Do(verbs.SendRequest{Op: verbs.OpFastRegister, Region: region})
	return segment
}

func (e *End) write(data []byte, to verbs.Segment) verbs.SendRequest {
	return verbs.SendRequest{Op: verbs.OpWrite, Local: e.Register(data, 0).Local(), Remote: to}
}

func (e *End) read(room []byte, from verbs.Segment) verbs.SendRequest {
	return verbs.SendRequest{Op: verbs.OpRead, Local: e.Register(room, verbs.ReadSink).Local(), Remote: from}
}

func rdmaCases(prefix string, expose exposer) []testCase {
	cases := []testCase{
		{prefix + "/WriteAndReadMoveExactBytes", func(t *testing.T, p pair) { exactBytes(t, p, expose) }},
		{prefix + "/ReadsBeyondTheDepthWait", func(t *testing.T, p pair) { manyReads(t, p, expose) }},
	}
	for _, op := range []verbs.Opcode{verbs.OpWrite, verbs.OpRead} {
		for _, w := range badAccesses() {
			cases = append(cases, testCase{prefix + "/" + op.String() + " " + w.name, func(t *testing.T, p pair) {
				refusedAccess(t, p, expose, op, w)
			}})
		}
	}
	return cases
}

func exactBytes(t *testing.T, p pair, expose exposer) {
	a, b := p.connect()
	for _, size := range []int{1, 3, 4096, 8193, 300001} {
		memory := make([]byte, 1+size+1)
		segment, revoke := expose(a, memory[1:1+size], verbs.RemoteRead|verbs.RemoteWrite)
		back := make([]byte, size)
		b.Post(b.write(pattern(size), segment))
		b.Do(b.read(back, segment))
		revoke()
		assert.True(t, bytes.Equal(pattern(size), back), "%d bytes read", size)
		assert.True(t, bytes.Equal(append(append([]byte{0}, pattern(size)...), 0), memory), "%d bytes written", size)
	}
}

func manyReads(t *testing.T, p pair, expose exposer) {
	a, b := p.connect()
	const count, size = 40, 1000
	segment, _ := expose(a, pattern(count*size), verbs.RemoteRead)
	back := make([]byte, count*size)
	room := b.Register(back, verbs.ReadSink).Local()
	var reads []verbs.SendRequest
	for i := range count {
		reads = append(reads, verbs.SendRequest{
			ID: uint64(i), Op: verbs.OpRead, Signaled: true,
			Local: room.Slice(i*size, size), Remote: segment.Slice(i*size, size),
		})
	}
	b.Post(reads...)
	for i := range count {
		require.Equal(t, verbs.Completion{ID: uint64(i), Op: verbs.OpRead}, b.Next())
	}
	assert.True(t, bytes.Equal(pattern(count*size), back))
}

// A badAccess is one way for an access to break the rules.
type badAccess struct {
	name               string
	otherRight, revoke bool
	alter              func(*verbs.Segment)
}

func badAccesses() []badAccess {
	return []badAccess{
		{name: "with the other right", otherRight: true},
		{name: "after revocation", revoke: true},
		{name: "with a stale key", alter: func(s *verbs.Segment) { s.Key ^= 1 }},
		{name: "one byte before", alter: func(s *verbs.Segment) { s.Addr-- }},
		{name: "one byte beyond", alter: func(s *verbs.Segment) { s.Addr++ }},
	}
}

func refusedAccess(t *testing.T, p pair, expose exposer, op verbs.Opcode, w badAccess) {
	a, b := p.connect()
	right := verbs.RemoteRead
	if (op == verbs.OpWrite) != w.otherRight {
		right = verbs.RemoteWrite
	}
	secret, probe := bytes.Repeat([]byte{'s'}, 66), bytes.Repeat([]byte{'p'}, 64)
	segment, revoke := expose(a, secret[1:65], right)
	if w.revoke {
		revoke()
	}
	if w.alter != nil {
		w.alter(&segment)
	}
	if op == verbs.OpWrite {
		b.Post(b.write(probe, segment))
	} else {
		b.Post(b.read(probe, segment))
	}
	_, _ = a.Failure(), b.Failure()
	assert.NotContains(t, string(secret), "p")
	assert.NotContains(t, string(probe), "s")
}

func fastCases() []testCase {
	return []testCase{
		{"Fast/EachUseHasANewKey", keyRotation},
		{"Fast/RegistrationIsChainedAheadOfASend", chained},
		{"Fast/RegisteringAValidRegionFails", registerTwice},
		{"Fast/InvalidatingAnInvalidRegionFails", invalidateTwice},
		{"Fast/ClosingAValidRegionRevokesIt", closeValid},
	}
}

func keyRotation(t *testing.T, p pair) {
	a, b := p.connect()
	region, memory := a.FastRegion(), a.bindable(make([]byte, 8))
	seen := map[verbs.Key]bool{}
	var previous verbs.Segment
	for range 256 {
		previous = a.bind(region, memory, verbs.RemoteWrite)
		seen[previous.Key] = true
		a.Do(verbs.SendRequest{Op: verbs.OpLocalInvalidate, Region: region})
	}
	assert.Len(t, seen, 256)
	assert.True(t, seen[a.bind(region, memory, verbs.RemoteWrite).Key], "keys repeat after 256 uses")
	b.Post(b.write([]byte("too late"), previous))
	_ = a.Failure()
	assert.Equal(t, make([]byte, 8), memory)
}

func chained(t *testing.T, p pair) {
	a, b := p.connect()
	region := a.FastRegion()
	segment, err := region.Map([][]byte{a.bindable(pattern(100))}, verbs.RemoteRead)
	require.NoError(t, err)
	b.Receive(0, 1)
	a.Post(verbs.SendRequest{Op: verbs.OpFastRegister, Region: region},
		verbs.SendRequest{Op: verbs.OpSend, Local: a.Register([]byte{0}, 0).Local()})
	require.NoError(t, b.Next().Err)
	back := make([]byte, 100)
	b.Do(b.read(back, segment))
	assert.Equal(t, pattern(100), back)
}

func registerTwice(t *testing.T, p pair) {
	a, _ := p.connect()
	region, memory := a.FastRegion(), a.bindable(make([]byte, 8))
	a.bind(region, memory, verbs.RemoteRead)
	_, err := region.Map([][]byte{memory}, verbs.RemoteRead)
	require.NoError(t, err)
	a.Post(verbs.SendRequest{Op: verbs.OpFastRegister, Region: region})
	assert.ErrorIs(t, a.Failure(), verbs.ErrRegionState)
}

func invalidateTwice(t *testing.T, p pair) {
	a, _ := p.connect()
	region := a.FastRegion()
	a.bind(region, a.bindable(make([]byte, 8)), verbs.RemoteRead)
	a.Do(verbs.SendRequest{Op: verbs.OpLocalInvalidate, Region: region})
	a.Post(verbs.SendRequest{Op: verbs.OpLocalInvalidate, Region: region})
	assert.ErrorIs(t, a.Failure(), verbs.ErrRegionState)
}

func closeValid(t *testing.T, p pair) {
	a, b := p.connect()
	region, memory := a.FastRegion(), a.bindable(make([]byte, 8))
	segment := a.bind(region, memory, verbs.RemoteWrite)
	require.NoError(t, region.Close())
	b.Post(b.write([]byte("too late"), segment))
	_ = a.Failure()
	assert.Equal(t, make([]byte, 8), memory)
}

func remoteInvalidationCases() []testCase {
	return []testCase{
		{"SendWithInvalidateClosesTheKey", sendInvalidate},
		{"SendWithInvalidateOfAnUnknownKeyFails", invalidateUnknown},
	}
}

func sendInvalidate(t *testing.T, p pair) {
	a, b := p.connect()
	memory := make([]byte, 8)
	segment, _ := exposeFast(a, memory, verbs.RemoteWrite)
	a.Receive(5, 4)
	b.Do(verbs.SendRequest{Op: verbs.OpSendInvalidate, Local: b.Register([]byte("done"), 0).Local(), Remote: segment})
	assert.Equal(t, verbs.Completion{ID: 5, Op: verbs.OpReceive, Length: 4, Invalidated: segment.Key, HasInvalidated: true}, a.Next())
	b.Post(b.write([]byte("too late"), segment))
	_ = a.Failure()
	assert.Equal(t, make([]byte, 8), memory)
}

func invalidateUnknown(t *testing.T, p pair) {
	a, b := p.connect()
	segment, _ := exposeFast(a, make([]byte, 8), verbs.RemoteWrite)
	segment.Key ^= 1
	a.Receive(0, 4)
	b.Post(verbs.SendRequest{Op: verbs.OpSendInvalidate, Local: b.Register([]byte("done"), 0).Local(), Remote: segment})
	assert.Error(t, a.Next().Err)
	_ = a.Failure()
}
