package nfs4

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

const oneACE = "00000001 00001000 0000001c 00000001 00000001 00000008 00000020 00000006 47524f55 50400000"

func decodeACL(wire []byte) (acl ACL, _ error) {
	d := xdr.NewDecoder(wire)
	acl.Code(&Coder{In: &d})
	return acl, d.Err()
}

func unhex(t testing.TB, text string) []byte {
	wire, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	require.NoError(t, err)
	return wire
}

func TestACL(t *testing.T) {
	for text, want := range map[string]ACL{
		"00000000 00000000": {},
		oneACE:              {true, []ACE{{ACEDeny, ACEInheritOnly, ACEExecute, WhoGroup}}},
	} {
		wire := unhex(t, text)
		got, err := decodeACL(wire)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		for n := range wire {
			_, err := decodeACL(wire[:n])
			assert.Error(t, err, "the first %d bytes", n)
		}
	}
	for _, text := range []string{
		"00000001 00000002 00000004 00000001", // Another attribute.
		"00000001 00001000 00000004 ffffffff", // More entries than bytes.
		"00000001 00001000 00000008 00000000 00000000",
	} {
		_, err := decodeACL(unhex(t, text))
		assert.Error(t, err, text)
	}
}

func FuzzACL(f *testing.F) {
	f.Add(unhex(f, oneACE))
	f.Fuzz(func(t *testing.T, wire []byte) {
		acl, _ := decodeACL(wire)
		assert.LessOrEqual(t, 16*len(acl.Entries), len(wire))
	})
}
