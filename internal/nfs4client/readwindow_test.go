package nfs4client

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

const mib = 1 << 20

// readThrough has 32 readers make READs of 1 MiB on a modelled link. It returns the longest that one took, and the time
// for all.
func readThrough(perRead, roundTrip time.Duration) (longest, total time.Duration) {
	var w readWindow
	var mu sync.Mutex
	var readers sync.WaitGroup
	link, start := make(chan struct{}, 1), time.Now()
	for range 32 {
		readers.Go(func() {
			for range 20 {
				w.enter(context.Background(), mib)
				began := time.Now()
				link <- struct{}{}
				time.Sleep(perRead)
				<-link
				time.Sleep(roundTrip)
				w.leave(mib, time.Since(began), true)
				mu.Lock()
				longest = max(longest, time.Since(began))
				mu.Unlock()
			}
		})
	}
	readers.Wait()
	return longest, time.Since(start)
}

func TestReadWindowKeepsALinkFullAndItsQueueShort(t *testing.T) {
	for _, perRead := range []time.Duration{time.Millisecond, 20 * time.Millisecond, 125 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			longest, total := readThrough(perRead, 10*time.Millisecond)
			assert.Less(t, longest, 700*time.Millisecond, "Linux's client tries a write again then, and next after 1.5 s")
			assert.Less(t, total, 32*20*perRead*11/10)
		})
	}
}

func TestReadWindowHoldsNothingBackFromASilentServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var w readWindow
		began := time.Now()
		for range 5 {
			w.enter(t.Context(), mib)
		}
		assert.Equal(t, readStall, time.Since(began))
	})
}
