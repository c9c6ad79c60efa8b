package page

import "github.com/shoal/shoal/internal/base/arith"

// maxBuckets is about one for each pixel of a chart, so a page's size does not grow with its run.
const maxBuckets = 512

// A Series is a measure over steps. Past maxBuckets values, neighbours are pooled, and their extremes are kept so that
// no spike is lost.
type Series struct {
	Name    string
	buckets []bucket
	halved  int // how often; a bucket holds up to 2 to this power values
	last    float64
}

type bucket struct {
	count          int
	steps          float64 // their sum
	sum, low, high float64
}

func (b bucket) step() float64 { return b.steps / float64(b.count) }
func (b bucket) mean() float64 { return b.sum / float64(b.count) }

func (b bucket) with(other bucket) bucket {
	return bucket{
		b.count + other.count, b.steps + other.steps, b.sum + other.sum, min(b.low, other.low), max(b.high, other.high),
	}
}

// Add adds a value, unless it is not finite. Steps must not decrease.
func (s *Series) Add(step int, value float64) {
	if !arith.IsFinite(value) {
		return
	}
	next, n := bucket{1, float64(step), value, value, value}, len(s.buckets)
	s.last = value
	if n > 0 && s.buckets[n-1].count < 1<<s.halved {
		s.buckets[n-1] = s.buckets[n-1].with(next)
		return
	}
	if n == maxBuckets {
		for i := range n / 2 {
			s.buckets[i] = s.buckets[2*i].with(s.buckets[2*i+1])
		}
		s.buckets, s.halved = s.buckets[:n/2], s.halved+1
	}
	s.buckets = append(s.buckets, next)
}

// Latest returns the latest value as text.
func (s *Series) Latest() string {
	if len(s.buckets) == 0 {
		return "–"
	}
	return format(s.last, 4)
}
