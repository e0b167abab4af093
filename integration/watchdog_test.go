//go:build fuse

package integration

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/integration/internal/fixture"
	"github.com/nfsrdma/nfsrdma/integration/internal/relay"
)

// An expectedFailure is a test whose error goes to a channel, and does not fail it.
type expectedFailure struct {
	*testing.T
	report chan string
}

func (t expectedFailure) Errorf(format string, args ...any) { t.report <- fmt.Sprintf(format, args...) }

func TestWatchdogEndsATestThatHangsOnAMount(t *testing.T) {
	served := fixture.Serve(t)
	link, err := relay.Start("127.0.0.1:0", "127.0.0.1:"+served.RDMAPort, relay.Config{})
	require.NoError(t, err)
	t.Cleanup(link.Close)
	hanging := expectedFailure{t, make(chan string, 10)}
	m := fixture.MountFUSE(hanging, served.Source, served.Options(fmt.Sprint("port=", link.Address().Port())))
	require.NoError(t, os.WriteFile(m.Path("file"), fixture.Data(0, fixture.MiB), 0o644))
	file, err := os.Open(m.Path("file"))
	require.NoError(t, err)
	defer file.Close()

	require.NoError(t, link.Set(relay.Holding))
	failed := make(chan error)
	go func() {
		_, err := file.Read(make([]byte, fixture.MiB))
		failed <- err
	}()
	require.Eventually(t, func() bool { return link.Stats().Held > 0 }, time.Minute, time.Millisecond)
	m.SetHangLimit(0)
	assert.Error(t, <-failed)
	assert.Regexp(t, `(?s)the test hangs.*msg=mounted.*goroutine \d+.*fusefs\.\(\*fileSystem\)`, <-hanging.report)
	require.Eventually(t, func() bool { return m.Entry() == "" }, time.Minute, time.Millisecond)
}
