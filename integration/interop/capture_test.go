//go:build interop

package interop

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/lab"
	"github.com/nfsrdma/nfsrdma/nfs"
)

// A capture is a file of the traffic to and from a server's RDMA port, and of nothing else.
type capture struct {
	t    *testing.T
	file string
	stop func()
}

func startCapture(t *testing.T, linux *lab.Lab) *capture {
	t.Helper()
	return capturePort(t, linux.Host, lab.RDMAPort)
}

func capturePort(t *testing.T, host, port string) *capture {
	t.Helper()
	c := &capture{t: t, file: filepath.Join(t.TempDir(), "rdma.pcapng")}
	filter := fmt.Sprintf("host %s and tcp port %s", host, port)
	_, c.stop = fixture.Start(t, regexp.MustCompile(`File: `),
		"dumpcap", "-q", "-i", "lo", "-f", filter, "-B", "64", "-a", "duration:180", "-w", c.file)
	return c
}

// finish ends the capture. Packets reach the file late, so it first sends a mark and waits to see it there.
func (c *capture) finish(client *nfs.Client) {
	c.t.Helper()
	mark := rand.Text()
	_, err := client.Stat(fixture.Context(c.t), mark)
	require.ErrorIs(c.t, err, fs.ErrNotExist)
	require.Eventually(c.t, func() bool {
		packets, err := os.ReadFile(c.file)
		return err == nil && bytes.Contains(packets, []byte(mark))
	}, time.Minute, 50*time.Millisecond)
	c.stop()
}

func (c *capture) tshark(args ...string) string {
	c.t.Helper()
	// Only a second pass puts a Write chunk back into its reply. Heuristics go first, or a client port that happens
	// to be some other protocol's would win over iWARP.
	common := []string{"-n", "-2", "-r", c.file, "-o", "tcp.try_heuristic_first:TRUE"}
	return fixture.Output(c.t, "tshark", append(common, args...)...)
}

// values returns every value of field in the packets that match a display filter.
func (c *capture) values(filter, field string) []string {
	c.t.Helper()
	return strings.Fields(c.tshark("-Y", filter, "-T", "fields", "-E", "aggregator=/s", "-e", field))
}

// matches returns a summary line for each packet that matches a display filter.
func (c *capture) matches(filter string) string {
	c.t.Helper()
	return c.tshark("-Y", filter)
}
