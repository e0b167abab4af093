package redial

import "time"

// An Instant is a reading of the monotonic clock. It costs half as much as a time.Time, which reads the wall clock too.
// The zero value stands for none.
type Instant time.Duration

var epoch = time.Now()

// Now reads the clock.
func Now() Instant { return Instant(time.Since(epoch)) }

// Add returns the instant that is d later.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }
