package hca

import (
	"runtime"
	"time"

	"github.com/nfsrdma/nfsrdma/internal/transport/batch"
	"github.com/nfsrdma/nfsrdma/internal/transport/sockio"
)

const (
	bytesPerNanosecond = 4
	patiencePerSend    = 6 * time.Microsecond
	maxPatience        = 200 * time.Microsecond
)

// Patience is how long a dialer's reader may wait out a gap in a fast stream, where sleeping would cost both ends more.
// It is earned by what has arrived, so a slow link burns next to no processor.
type patience struct {
	left  time.Duration
	crowd bool // It was last earned by Sends.
}

// earn notes what one read has brought: bytes placed in regions, and whole Sends. Several Sends at once show
// that many callers are at work, and that more replies are on their way.
func (p *patience) earn(placed, sends int) {
	p.crowd = placed == 0 && (sends >= batch.Min || p.crowd && p.left > 0)
	earned := time.Duration(placed / bytesPerNanosecond)
	if p.crowd {
		earned = time.Duration(sends) * patiencePerSend
	}
	p.left = min(p.left+earned, maxPatience)
}

func (p *patience) spend(d time.Duration) { p.left = max(p.left-max(d, 1), 0) }

// yield makes way for whoever brings the next bytes: the callers that a crowd of replies has woken, or else the peer.
func (p *patience) yield() {
	if p.crowd {
		runtime.Gosched()
	} else {
		sockio.Yield()
	}
}
