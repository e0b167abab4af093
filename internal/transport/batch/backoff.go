package batch

import "time"

// A Backoff limits how often a wait that may not pay is tried: each miss in a row doubles the number of chances that
// are skipped. The zero value is ready.
type Backoff struct{ misses, skip int }

// Try reports whether to take this chance. If so, the caller tells Note how it went.
func (b *Backoff) Try() bool {
	if b.skip == 0 {
		return true
	}
	b.skip--
	return false
}

// Note records whether a try paid.
func (b *Backoff) Note(hit bool) {
	if hit {
		b.misses = 0
		return
	}
	b.misses = min(b.misses+1, maxMisses)
	b.skip = 1<<(b.misses-1) - 1
}

// NotePoll is Note for a caller that has polled. Polling that took busyPoll has done harm, even if the reply came.
func (b *Backoff) NotePoll(hit bool, took time.Duration) {
	if took >= busyPoll {
		b.Rest()
	} else {
		b.Note(hit)
	}
}

// Rest records a try that did harm, and puts off the next one for as long as maxMisses allows.
func (b *Backoff) Rest() {
	b.misses = maxMisses
	b.Note(false)
}
