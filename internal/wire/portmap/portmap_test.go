package portmap

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/assert"

	ct "github.com/nfsrdma/nfsrdma/internal/testkit/codectest"
	"github.com/nfsrdma/nfsrdma/internal/wire/xdr"
)

var samples = []ct.Sample{
	ct.Of(Mapping{100005, 3, ProtocolTCP, 0}), ct.Of(GetportRes{20048}),
	ct.Of(Binding{100005, 3, NetIDTCP6, "::1.0.111", "me"}),
	ct.Of(GetaddrRes{"::1", 20048}), ct.Of(GetaddrRes{"127.0.0.1", 1}), ct.Of(GetaddrRes{}),
}

func TestMessagesRoundTripAndRefuseEveryTruncation(t *testing.T) { ct.RoundTrip(t, samples) }

func FuzzParse(f *testing.F) { ct.Fuzz(f, samples) }

func TestMessagesHaveTheBytesOfTheRFC(t *testing.T) {
	assert.Equal(t, ct.Hex(t, "000186a5 00000003 00000006 00000000"), Mapping{100005, 3, ProtocolTCP, 0}.Append(nil))
	assert.Equal(t, []byte("\x00\x00\x00\x08::.78.80"), GetaddrRes{"::", 20048}.Append(nil))
}

func TestImpossiblePortsAreRefused(t *testing.T) {
	ct.Refuses(t, ct.Of(GetportRes{}), "00010000", xdr.ErrBadValue)
	for _, address := range []string{"::1", "80", "78.80", "::1.256.0", "::1.1.", "::1.-1.0"} {
		ct.Refuses(t, ct.Of(GetaddrRes{}), hex.EncodeToString(xdr.AppendOpaque(nil, address)), xdr.ErrBadValue)
	}
}
