package mount3

import (
	"testing"

	"github.com/stretchr/testify/assert"

	ct "github.com/nfsrdma/nfsrdma/internal/testkit/codectest"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

var samples = []ct.Sample{
	ct.Of(Path("/export")),
	ct.Of(MntRes{OK, []byte{1, 2, 3}, []uint32{1, 0}}), ct.Of(MntRes{Status: ErrAcces}),
	ct.Of(Mounts{{"host", "/a"}, {"other", "/b"}}), ct.Of(Mounts(nil)),
	ct.Of(Exports{{"/a", []string{"*", "10.0.0.0/8"}}, {"/b", nil}}), ct.Of(Exports(nil)),
}

func TestMessagesRoundTripAndRefuseEveryTruncation(t *testing.T) { ct.RoundTrip(t, samples) }

func FuzzParse(f *testing.F) { ct.Fuzz(f, samples) }

func TestMessagesHaveTheBytesOfTheRFC(t *testing.T) {
	assert.Equal(t, ct.Hex(t, "00000000 00000001 09000000 00000001 00000001"),
		MntRes{OK, []byte{9}, []uint32{1}}.Append(nil))
	assert.Equal(t, ct.Hex(t, "00000001 00000002 2f610000  00000001 00000001 2a000000 00000000  00000000"),
		Exports{{"/a", []string{"*"}}}.Append(nil))
}

func TestImpossibleLengthsAreRefused(t *testing.T) {
	ct.Refuses(t, ct.Of(Path("")), "00000401", xdr.ErrTooLong)
	ct.Refuses(t, ct.Of(MntRes{}), "00000000 00000041", xdr.ErrTooLong)
	ct.Refuses(t, ct.Of(MntRes{}), "00000000 00000000 ffffffff", xdr.ErrTruncated)
}
