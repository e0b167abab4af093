package frmr

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/verbs"
)

func TestBytesCountedButNotWrittenAreNotAnotherCalls(t *testing.T) {
	only := &slab{memory: make([]byte, alignment), free: []extent{{0, alignment}}}
	s := stage{pool: &pool{slabSize: alignment, maxSlabs: 1, slabs: []*slab{only}}}
	_, err := s.substitute(nil, [][]byte{[]byte("a secret")}, verbs.RemoteRead)
	require.NoError(t, err)
	s.finish(0, true)

	sink := make([]byte, 8)
	exposed, err := s.substitute(nil, [][]byte{sink}, verbs.RemoteWrite)
	require.NoError(t, err)
	copy(exposed[0], "hello")
	s.finish(len(sink), true)
	require.Equal(t, "hello\x00\x00\x00", string(sink))
}
