package nfs

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/rpc"
)

func wireACL(words ...uint32) (acl []nfs3.ACLEntry) {
	for ; len(words) > 0; words = words[3:] {
		acl = append(acl, nfs3.ACLEntry{Tag: words[0], ID: words[1], Perm: words[2]})
	}
	return acl
}

func TestMinimalACLTravelsWithAMaskAndItsOwners(t *testing.T) {
	acl := []ACLEntry{{ACLOwner, 7, 0}, {ACLOwningGroup, 5, 0}, {ACLOther, 1, 0}}
	wire := encodeACL(acl, &Attr{UID: 10, GID: 20})
	assert.Equal(t, wireACL(1, 10, 7, 4, 20, 5, 16, 0, 5, 32, 0, 1), wire)
	back, err := decodeACL(wire)
	require.NoError(t, err)
	assert.Equal(t, acl, back)
}

func TestACLFromAServerIsSortedOrRefused(t *testing.T) {
	acl, err := decodeACL(wireACL(32, 0, 0, 2, 9, 4, 16, 0, 6, 2, 8, 6, 4, 20, 4, 1, 10, 0xff))
	require.NoError(t, err)
	assert.Equal(t, []ACLEntry{
		{ACLOwner, 7, 0}, {ACLUser, 6, 8}, {ACLUser, 4, 9}, {ACLOwningGroup, 4, 0}, {ACLMask, 6, 0}, {ACLOther, 0, 0},
	}, acl)
	for _, tag := range []uint32{0, 1, 3, 64, 1<<16 | 2} {
		_, err := decodeACL(wireACL(1, 0, 7, 4, 0, 7, 32, 0, 7, tag, 0, 7))
		assert.ErrorIs(t, err, rpc.ErrProtocol, "tag %#x", tag)
	}
	_, err = decodeACL(wireACL(1, 0, 7))
	assert.ErrorIs(t, err, rpc.ErrProtocol)
}

func TestACLTooLongForTheProtocolIsNotSent(t *testing.T) {
	c, err := NewClient(t.Context(), newCanned(roomy), Handle{}, Config{})
	require.NoError(t, err)
	defer c.Close()
	err = c.Handles().SetACLs(t.Context(), Node{}, ACLs{Access: make([]ACLEntry, nfs3.MaxACLEntries+1)})
	assert.ErrorIs(t, err, syscall.ENOSPC)
}
