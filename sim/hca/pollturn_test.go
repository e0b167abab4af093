package hca_test

import (
	"io"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/sim/hca"
	"github.com/nfsrdma/nfsrdma/verbs"
)

func readerWaitsForItsTurn() bool {
	stacks := make([]byte, 1<<20)
	for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		if strings.Contains(stack, "[sync.Mutex.Lock") && strings.Contains(stack, "hca.(*reader).run") {
			return true
		}
	}
	return false
}

func TestAPollerCanEndTheConnectionWhileTheReaderWaitsForItsTurn(t *testing.T) {
	p, e := rawPair(t)
	endPoll := hca.BeginPoll(e.QP)
	p.write(writeFrame(verbs.Segment{}, nil))
	require.Eventually(t, readerWaitsForItsTurn, waitLimit, time.Millisecond)
	ended := make(chan struct{})
	go func() {
		endPoll(io.EOF)
		close(ended)
	}()
	await(t, ended)
	require.ErrorIs(t, e.QP.Err(), verbs.ErrDisconnected)
}
