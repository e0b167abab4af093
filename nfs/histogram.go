package nfs

import (
	"encoding/json"
	"math"
	"math/bits"
	"time"
)

const (
	// The first bucket ends at 2^firstBoundLog ns, about 1 µs, and the last but one at 2^38 ns, about 275 s.
	firstBoundLog = 10
	numBuckets    = 2*(38-firstBoundLog) + 2
)

// A Histogram counts times in fixed buckets. These end at each power of two nanoseconds from about 1 µs to 275 s, and
// halfway between those. In JSON it is an object with the end and the count of each bucket that is not empty.
type Histogram struct{ counts [numBuckets]uint64 }

// bucketOf returns the first bucket whose end is not below d.
func bucketOf(d time.Duration) int {
	if d <= 1<<firstBoundLog {
		return 0
	}
	n := uint64(d - 1)
	log := bits.Len64(n) - 1
	return min(2*(log-firstBoundLog)+1+int(n>>(log-1)&1), numBuckets-1)
}

func bucketEnd(i int) time.Duration {
	if i == numBuckets-1 {
		return math.MaxInt64
	}
	return time.Duration(2+i%2) << (firstBoundLog - 1 + i/2)
}

// CountUpTo returns how many times lie in the buckets that end at or below limit.
func (h Histogram) CountUpTo(limit time.Duration) (n uint64) {
	for i := 0; i < numBuckets && bucketEnd(i) <= limit; i++ {
		n += h.counts[i]
	}
	return n
}

// Quantile estimates the time that the share q of all times does not exceed, for q from 0 to 1. The estimate lies in the
// same bucket as the true value. It is zero if h is empty.
func (h Histogram) Quantile(q float64) time.Duration {
	rank, start := min(max(q, 0), 1)*float64(h.CountUpTo(math.MaxInt64)), time.Duration(0)
	for i, n := range h.counts {
		switch {
		case n == 0 || rank > float64(n):
			rank, start = rank-float64(n), bucketEnd(i)
		case i == numBuckets-1:
			return start + 1
		default:
			return start + max(time.Duration(float64(bucketEnd(i)-start)*rank/float64(n)), 1)
		}
	}
	return 0
}

// since returns what h has gained over an earlier copy of itself.
func (h Histogram) since(earlier Histogram) Histogram {
	for i, n := range earlier.counts {
		h.counts[i] -= min(n, h.counts[i])
	}
	return h
}

// MarshalJSON implements [json.Marshaler].
func (h Histogram) MarshalJSON() ([]byte, error) {
	buckets := map[time.Duration]uint64{}
	for i, n := range h.counts {
		if n > 0 {
			buckets[bucketEnd(i)] = n
		}
	}
	return json.Marshal(buckets)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (h *Histogram) UnmarshalJSON(encoded []byte) error {
	var buckets map[time.Duration]uint64
	if err := json.Unmarshal(encoded, &buckets); err != nil {
		return err
	}
	*h = Histogram{}
	for end, n := range buckets {
		h.counts[bucketOf(end)] += n
	}
	return nil
}
