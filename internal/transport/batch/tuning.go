// Package batch holds the transports' waiting heuristics and all of their constants.
//
// A write to a socket, or putting a thread to sleep and waking it, costs more than a small call does. Each heuristic
// spends a bounded amount of processor time to avoid one of those costs. None affects correctness, and none runs on an
// idle connection. The constants below explain them one by one, and docs/performance.md has what they gain.
package batch

import "time"

const (
	// Batching, in xprt and tcprpc. While many calls are in flight, small ones are held back until they are half of
	// them, and then leave in one write. The server works on one half while the callers prepare the other.

	// Min is the fewest calls in flight at which batching begins.
	Min = 4
	// MaxHeldBulk is the most Payload and Sink that a call held on TCP may have. With more, the data costs more than
	// the write does. On RDMA, the calls that are held are those without chunks.
	MaxHeldBulk = 4 << 10
	// maxTurns bounds how often Gather yields. That many turns take some tens of microseconds.
	maxTurns = 48
	// maxWait bounds Gather in a busy process, where each turn lasts a time slice of every other goroutine.
	maxWait = 200 * time.Microsecond
	// busyGather is a wait so long that other goroutines must be filling the cores. Yielding then delays every call.
	busyGather = 5 * time.Millisecond

	// Polling, in xprt and tcprpc. A caller whose call is alone on its connection polls for the reply before it sleeps.
	// On TCP that caller also writes its own call, and does neither if the call is over MaxHeldBulk.

	// PollTurns bounds the polls for one reply. They take about 100 µs, a few times the cost of sleeping and waking.
	PollTurns = 128
	// busyPoll is so long that the caller must have yielded a whole time slice to another process. On such a busy host
	// a caller that sleeps gets its reply sooner.
	busyPoll = time.Millisecond
	// MaxPolledSink is the largest Sink that a server can fill in that time.
	MaxPolledSink = 64 << 10
	// PollLinger is how long an RDMA connection with a backchannel stays in polling mode after a call, and at most twice
	// that. A callback waits for so long at worst, and calls in a row are spared two changes of mode each.
	PollLinger = time.Millisecond

	// Backoff, for polling and for batching on TCP. Both are tried less and less often while they do not pay.

	// maxMisses bounds a Backoff at one try in 512.
	maxMisses = 10

	// Spinning, in the iWARP reader of sim/hca. A client's reader that finds its socket empty tries again for as long
	// as its SpinBudget lasts, because in a fast stream the next bytes come sooner than it could sleep and wake.

	// spinPerReply is what each reply of a burst adds to the budget. A burst begins with Min replies in one read.
	spinPerReply = 6 * time.Microsecond
	// maxSpin bounds the budget, and so the processor time that is lost when a stream ends.
	maxSpin = 200 * time.Microsecond

	// Wake thresholds, in the same reader and in tcprpc. Each arrival on a socket wakes the thread in Go's poller, which
	// is wasted while someone is reading anyway. For that time the socket's SO_RCVLOWAT is raised.

	// StreamWakeAt is the threshold while the reader's goroutine is busy with a fast stream.
	StreamWakeAt = 2 << 20
	// PollWakeAt is the threshold while a caller polls. It is the size of the reader's buffer.
	PollWakeAt = 16 << 10
)
