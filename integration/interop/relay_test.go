//go:build interop

package interop

import (
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/integration/internal/relay"
)

// amidWrites is the relay for a connection that ends while WRITEs are in flight. If siw learns of the end just as it
// starts an RDMA Read, it completes that twice (Linux 6.12, siw_sq_flush), and the guest's kernel can hang.
var amidWrites = relay.Config{CloseWhenQuiet: 500 * time.Millisecond}

// startRelay returns a link to a port of the guest, and the mount option that leads through it.
func startRelay(t *testing.T, linux *lab.Lab, port string, config relay.Config) (link *relay.Relay, option string) {
	link, err := relay.Start(net.JoinHostPort(linux.Host, "0"), net.JoinHostPort(linux.Host, port), config)
	require.NoError(t, err)
	t.Cleanup(link.Close)
	return link, fmt.Sprint("port=", link.Address().Port())
}
