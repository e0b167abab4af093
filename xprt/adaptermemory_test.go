package xprt_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/nfsrdma/nfsrdma/internal/wire/nfs3"
	"github.com/nfsrdma/nfsrdma/nfs"
	"github.com/nfsrdma/nfsrdma/sim/server"
)

var wholeMatrix = flag.Bool("whole-matrix", false, "test locked memory with each nconnect up to 16, and for 200 rounds")

// writeAndCheck writes data to a file, and reads it back.
func writeAndCheck(ctx context.Context, client *nfs.Client, name string, data []byte) error {
	file, err := client.OpenFile(ctx, name, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o644)
	if err != nil {
		return err
	}
	got := make([]byte, len(data))
	if _, err = file.Write(data); err == nil {
		_, err = file.ReadAt(got, 0)
	}
	if err == nil && !bytes.Equal(data, got) {
		err = fmt.Errorf("%s does not hold the %d bytes written", name, len(data))
	}
	return errors.Join(err, file.Close())
}

// eachLayout runs test with one and two mounts, with several values of nconnect, and in both modes.
// data is more than the limit on locked memory, so writing it makes a pool grow as far as it can.
func eachLayout(t *testing.T, test func(s *site, clients []*nfs.Client, data []byte)) {
	counts := []int{1, 2, 16}
	if *wholeMatrix {
		counts = []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}
	}
	data := random(10 << 20)
	for name, mount := range map[string]func(*site) []*nfs.Client{
		"one mount":  func(s *site) []*nfs.Client { return []*nfs.Client{s.mount()} },
		"two mounts": func(s *site) []*nfs.Client { return []*nfs.Client{s.mount(), s.mount()} },
		"second mount after a full pool": func(s *site) []*nfs.Client {
			first := s.mount()
			require.NoError(s.t, writeAndCheck(s.bounded(), first, "0", data))
			return []*nfs.Client{first, s.mount()}
		},
	} {
		for _, connections := range counts {
			t.Run(fmt.Sprintf("%s/nconnect=%d", name, connections), func(t *testing.T) {
				eachSite(t, server.Linux, func(_ *testing.T, s *site) {
					s.options.Connections = connections
					test(s, mount(s), data)
				})
			})
		}
	}
}

// While a connection is down, its queues are not pinned. Nothing else may take their room.
func TestLockedMemoryNeverHangs(t *testing.T) { eachLayout(t, writeAndDisconnect) }

// writeAndDisconnect has the clients write parts of data in each round. It cuts their connections before the round and
// in the middle of it, and keeps them down for a while.
func writeAndDisconnect(s *site, clients []*nfs.Client, data []byte) {
	rounds := 4
	if *wholeMatrix {
		rounds = 200
	}
	draw := rand.New(rand.NewPCG(uint64(s.options.Connections), uint64(len(clients))))
	var writesUntilCut atomic.Int32
	s.onCall(func(x *server.Exchange) {
		time.Sleep(time.Millisecond)
		if x.Procedure.Number == uint32(nfs3.ProcWrite) && writesUntilCut.Add(-1) == 0 {
			s.cutLinks()
		}
		answerCall(x)
	})
	for round := range rounds {
		s.requireAllConnections(clients)
		require.Equal(s.t, len(clients)*s.options.Connections, s.cutLinks())
		// That can be longer than a pool waits before it tries to grow again.
		up := time.Now().Add(time.Duration(draw.IntN(3)) * time.Second)
		s.onHandshake(func() (time.Duration, error) {
			if time.Now().Before(up) {
				return 0, syscall.ECONNREFUSED
			}
			return 0, nil
		})
		size := 1 + draw.IntN(2<<20)
		if round%20 == 1 {
			size = len(data) - 1<<10
		}
		writesUntilCut.Store(int32(1 + draw.IntN(max(size>>20, 1))))
		wait := concurrently(len(clients), func(i int) error {
			return writeAndCheck(s.bounded(), clients[i], fmt.Sprint(i), data[2*round+i:][:size])
		})
		require.NoError(s.t, wait(), "round %d", round)
		require.LessOrEqual(s.t, writesUntilCut.Load(), int32(0), "the cut in round %d", round)
	}
}

// The pools on the first device are full, and on loan to unwritten data, when the second needs the same locked memory.
func TestLockedMemoryMovesToAnotherAdapter(t *testing.T) {
	eachLayout(t, func(s *site, clients []*nfs.Client, data []byte) {
		var held atomic.Int32
		release := make(chan struct{})
		s.onCall(func(x *server.Exchange) {
			if x.Procedure.Number == uint32(nfs3.ProcWrite) {
				held.Add(1)
				select {
				case <-release:
				case <-x.Context.Done():
				}
			}
			answerCall(x)
		})
		wait := concurrently(len(clients), func(i int) error { return writeAndCheck(s.bounded(), clients[i], fmt.Sprint(i), data[i:]) })
		time.Sleep(time.Second)
		assert.NotZero(s.t, held.Swap(0))
		assert.NotZero(s.t, s.host.SetRoute(siteServer, adapterB))
		time.Sleep(time.Second)
		assert.NotZero(s.t, held.Swap(0))
		assert.NotZero(s.t, s.host.Remove(adapterB))
		s.host.Restore(adapterB)
		close(release)
		require.NoError(s.t, wait())
		s.requireAllConnections(clients)
		assert.Equal(s.t, slices.Repeat([]string{adapterB}, len(clients)), s.openAdapters())
	})
}

// requireAllConnections checks that the clients get all of their connections back. It makes calls meanwhile, since a
// connection is dialled only when a call has found it down.
func (s *site) requireAllConnections(clients []*nfs.Client) {
	s.t.Helper()
	for _, client := range clients {
		for deadline := time.Now().Add(hangLimit); ; time.Sleep(time.Second) {
			path := pathsOf(s.t, client.Transport())[0]
			if path.Live == s.options.Connections {
				break
			}
			require.True(s.t, time.Now().Before(deadline), "%d live connections: %s", path.Live, path.Error)
			require.NoError(s.t, client.Ping(s.bounded()))
		}
	}
}
