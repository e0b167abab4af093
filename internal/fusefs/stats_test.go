package fusefs

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/stretchr/testify/assert"
)

func TestPagerBoundsTheReportsOfReadersWhoLeave(t *testing.T) {
	var p reportPager
	long := func() []byte { return bytes.Repeat([]byte{1}, maxAttribute+1) }
	for i := range 3 * maxReaders {
		p.page(fmt.Sprint(i), 0, long)
		assert.LessOrEqual(t, len(p.reports), maxReaders)
	}
	_, status := p.page("0", maxAttribute, long)
	assert.Equal(t, fuse.EAGAIN, status)
	rest, status := p.page(fmt.Sprint(3*maxReaders-1), maxAttribute, long)
	assert.Equal(t, fuse.OK, status)
	assert.Len(t, rest, 1)
}

func TestProbesOfASilentServerShareOneCallAndOneWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p serverProbe
		var calls atomic.Int32
		reply, start := make(chan struct{}), time.Now()
		call := func() { calls.Add(1); <-reply }
		for range 3 {
			p.run(call)
		}
		close(reply)
		synctest.Wait()
		assert.EqualValues(t, 1, calls.Load())
		p.run(call)
		assert.EqualValues(t, 2, calls.Load())
		assert.Equal(t, probeWait, time.Since(start))
	})
}
