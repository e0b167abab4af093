package nfs

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABucketHoldsItsEndAndNothingBeyond(t *testing.T) {
	for i := range numBuckets - 1 {
		assert.Equal(t, i, bucketOf(bucketEnd(i)))
		assert.Equal(t, i+1, bucketOf(bucketEnd(i)+1))
	}
	assert.Equal(t, [3]int{0, 0, numBuckets - 1}, [3]int{bucketOf(-1), bucketOf(0), bucketOf(math.MaxInt64)})
	assert.Equal(t, [3]time.Duration{1024, 1536, 1 << 38}, [3]time.Duration{bucketEnd(0), bucketEnd(1), bucketEnd(numBuckets - 2)})
}

func TestQuantilesLieInTheBucketOfTheTrueValue(t *testing.T) {
	assert.Zero(t, Histogram{}.Quantile(0.5))
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var h, earlier, later Histogram
		times := make([]time.Duration, 1+random.IntN(300))
		for i := range times {
			times[i] = time.Duration(random.Int64N(1 << (1 + random.IntN(42))))
			h.counts[bucketOf(times[i])]++
			[]*Histogram{&earlier, &later}[i%2].counts[bucketOf(times[i])]++
		}
		slices.Sort(times)
		for _, q := range []float64{0, 0.5, 0.9, 0.99, 1} {
			exact := times[max(int(math.Ceil(q*float64(len(times))))-1, 0)]
			require.Equal(t, bucketOf(exact), bucketOf(h.Quantile(q)), "quantile %v of %v", q, times)
		}
		within, _ := slices.BinarySearch(times, 1<<20+1)
		require.EqualValues(t, within, h.CountUpTo(1<<20))
		require.Equal(t, later, h.since(earlier))

		encoded, err := json.Marshal(h)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(encoded, &later))
		require.Equal(t, h, later)
	}
}
