package nfs

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs4"
)

func TestSearchBitsHoldForEveryUserOfAClass(t *testing.T) {
	allow := func(who string) nfs4.ACE { return nfs4.ACE{Type: nfs4.ACEAllow, Rights: nfs4.ACEExecute, Who: who} }
	deny := func(who string) nfs4.ACE { return nfs4.ACE{Type: nfs4.ACEDeny, Rights: nfs4.ACEExecute, Who: who} }
	owner, group, everyone := allow(nfs4.WhoOwner), allow(nfs4.WhoGroup), allow(nfs4.WhoEveryone)
	inherited, denyRead := deny("1003"), deny("1003")
	inherited.Flags, denyRead.Rights = nfs4.ACEInheritOnly, 1
	for _, c := range []struct {
		acl  []nfs4.ACE
		want fs.FileMode
	}{
		{nil, 0},
		{[]nfs4.ACE{owner, group}, 0o110},
		{[]nfs4.ACE{owner, allow("1003")}, 0o100},
		{[]nfs4.ACE{owner, deny("1003"), group, everyone}, 0o100},
		{[]nfs4.ACE{deny(nfs4.WhoGroup), everyone}, 0o001},
		{[]nfs4.ACE{deny(nfs4.WhoOwner), everyone}, 0o011},
		{[]nfs4.ACE{inherited, denyRead, everyone, deny("1003")}, 0o111},
	} {
		assert.Equal(t, c.want, searchBitsOf(c.acl), "%v", c.acl)
	}
}
