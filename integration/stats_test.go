//go:build fuse

package integration

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/relay"
	"github.com/nfsrdma/nfsrdma/nfs"
)

func TestStatsSayThatTheServerIsNotAnswering(t *testing.T) {
	for options, outage := range map[string]relay.State{"vers=3,allow_other,actimeo=0": relay.Holding, "vers=4": relay.Cut} {
		t.Run(string(outage), func(t *testing.T) {
			served := fixture.Serve(t)
			link, err := relay.Start("127.0.0.1:0", "127.0.0.1:"+served.RDMAPort, relay.Config{})
			require.NoError(t, err)
			t.Cleanup(link.Close)
			m := fixture.MountFUSE(t, served.Source, served.Options(options, fmt.Sprint("port=", link.Address().Port())))
			stats := func(args ...string) string {
				return fixture.Output(t, fixture.Command(t), append([]string{"stats"}, args...)...)
			}
			answers := func() bool { return strings.Contains(stats(m.Dir), "\nServer         answering\n") }
			require.Eventually(t, answers, time.Minute, time.Millisecond)

			require.NoError(t, link.Set(outage))
			assert.Contains(t, stats(m.Dir+"/."), "\nServer         NOT ANSWERING", "though no program uses the mount")
			hung := exec.CommandContext(fixture.Context(t), "mkdir", m.Path("d"))
			require.NoError(t, hung.Start())
			require.Eventually(t, func() bool { return m.Stats().InFlight > 1 }, time.Minute, 10*time.Millisecond)
			assert.Equal(t, nfs.ServerNotAnswering, m.Stats().State)
			assert.Greater(t, m.Stats().OldestCall, time.Second)
			assert.Contains(t, fixture.Refusal(t, "stats", m.Path("d")), "it is inside "+m.Dir)

			metrics := stats("--prometheus", m.Dir)
			assert.Contains(t, metrics, `nfsrdma_server_state{dir="`+m.Dir+`",source="`+served.Source+`",state="not_answering"} 1`)
			problems, err := promlint.New(strings.NewReader(metrics)).Lint()
			require.NoError(t, err)
			assert.Empty(t, problems)

			// Without --json the list would probe the mounts of other tests, some of which count their calls.
			type listed struct{ Dir, State string }
			var mounts []listed
			require.NoError(t, json.Unmarshal([]byte(stats("--json")), &mounts))
			assert.Contains(t, mounts, listed{m.Dir, "not_answering"})

			require.NoError(t, link.Set(relay.Working))
			require.NoError(t, hung.Wait())
			require.Eventually(t, answers, time.Minute, time.Millisecond)
		})
	}
}

func TestStatsPrintRatesUntilTheMountGoes(t *testing.T) {
	served := fixture.Serve(t)
	m := fixture.MountFUSE(t, served.Source, served.Options())
	require.NoError(t, os.WriteFile(m.Path("f"), fixture.Data(0, fixture.MiB), 0o644))
	assert.Regexp(t, `(?s)since mounting.*\nWRITE +[0-9.]+ +0 .*the last.*0 B/s written; 0 B unflushed\n$`,
		fixture.Output(t, fixture.Command(t), "stats", m.Dir, "0.02", "2"))

	watch := exec.CommandContext(fixture.Context(t), fixture.Command(t), "stats", "--json", m.Dir, "20ms")
	var said strings.Builder
	watch.Stderr = &said
	out, err := watch.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, watch.Start())
	line, err := bufio.NewReader(out).ReadBytes('\n')
	require.NoError(t, err)
	var first struct {
		Rates struct {
			Interval time.Duration `json:"interval_ns"`
			Written  float64       `json:"written_bytes_per_second"`
		}
	}
	require.NoError(t, json.Unmarshal(line, &first))
	assert.InDelta(t, fixture.MiB, first.Rates.Written*first.Rates.Interval.Seconds(), 1)

	pid := m.Stats().PID
	require.NoError(t, syscall.Unmount(m.Dir, syscall.MNT_DETACH))
	_, _ = io.Copy(io.Discard, out) // Wait reports how it ended.
	assert.Error(t, watch.Wait())
	assert.Equal(t, "nfsrdma-mount: "+m.Dir+" has been unmounted\n", said.String())
	fixture.AwaitExit(t, pid)
}
