package kernel

import (
	"cmp"
	"math"
	"slices"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
)

// SampleArgs describes a draw from each row of logits. graph.SampleOptions explains the fields.
type SampleArgs struct {
	Rows, Vocabulary, Adjustments, MaxTop int
	Logits                                []float32
	// These have an entry for each row.
	Temperature, TopP, MinP, LogScale, LogProbs []float32
	TopK, Keys, Top, IDs                        []int32
	// These are [Rows, Adjustments].
	Adjusted      []int32
	Penalty, Bias []float32
	// These are [Rows, MaxTop].
	TopIDs      []int32
	TopLogProbs []float32
}

// logitBlock is how many logits share a peak. Most passes skip the blocks whose peaks are too low to matter.
const logitBlock = 128

// sampler is a worker's memory, and the row that it works on.
type sampler struct {
	*Set
	logits, peaks   []float32
	largest         float32
	adjusted, spare []float32
}

func (s *Set) carveSampler(c *carver, a *SampleArgs) sampler {
	return sampler{
		Set: s, peaks: carve[float32](c, arith.CeilDiv(a.Vocabulary, logitBlock)),
		adjusted: carve[float32](c, a.Vocabulary), spare: carve[float32](c, a.Vocabulary),
	}
}

// SampleScratch returns the scratch bytes that Sample needs.
func (s *Set) SampleScratch(a *SampleArgs, threads int) int {
	var c carver
	s.carveSampler(&c, a)
	return threads * c.used
}

// Sample writes the ids and their log-probabilities.
func (s *Set) Sample(p *pool.Pool, scratch []byte, a *SampleArgs) {
	workerBytes := s.SampleScratch(a, 1)
	p.Run(a.Rows, func(worker, row int) {
		r := s.carveSampler(&carver{memory: scratch[worker*workerBytes:]}, a)
		logits, list := a.Logits[row*a.Vocabulary:][:a.Vocabulary], a.TopIDs[row*a.MaxTop:][:a.MaxTop]
		r.load(logits)
		largest, scale := r.largest, a.LogScale[row]
		logTotal := float32(math.Log(r.weightFrom(lowest, scale)))
		id, listed := -1, 0
		if isFinite(logTotal) {
			listed = r.list(list[:max(0, min(int(a.Top[row]), a.MaxTop, a.Vocabulary))])
			if r.adjust(a, row) {
				id = r.draw(a, row)
			}
		}
		logProb := func(id int32) float32 {
			if id < 0 {
				return 0
			}
			return float32((logits[id]-largest)*scale) - logTotal
		}
		a.IDs[row], a.LogProbs[row] = int32(id), logProb(int32(id))
		for i := range list {
			if i >= listed || id < 0 {
				list[i] = -1
			}
			a.TopLogProbs[row*a.MaxTop+i] = logProb(list[i])
		}
	})
}

func isFinite(x float32) bool { return math.Abs(float64(x)) <= math.MaxFloat32 }

func (r *sampler) block(i int) []float32 {
	return r.logits[i*logitBlock : min(len(r.logits), (i+1)*logitBlock)]
}

func (r *sampler) load(logits []float32) {
	r.logits = logits
	for i := range r.peaks {
		block := r.block(i)
		r.peaks[i] = r.largestLogit(&block[0], len(block))
	}
	r.largest = r.largestLogit(&r.peaks[0], len(r.peaks))
}

// adjust applies a row's penalties and biases to a copy of its logits, and reports whether a token can still be drawn.
func (r *sampler) adjust(a *SampleArgs, row int) bool {
	copied := false
	for i := row * a.Adjustments; i < (row+1)*a.Adjustments; i++ {
		id := a.Adjusted[i]
		if id < 0 {
			continue
		}
		if !copied {
			copy(r.adjusted, r.logits)
			copied = true
		}
		x := float32(r.logits[id] * a.Penalty[i])
		if r.logits[id] > 0 {
			x = r.logits[id] / a.Penalty[i]
		}
		r.adjusted[id] = x + a.Bias[i]
		if math.IsNaN(float64(r.adjusted[id])) {
			return false
		}
	}
	if copied {
		r.load(r.adjusted)
	}
	return isFinite(r.largest)
}

// weightFrom returns the sum of exp((logit - largest) * scale) over the logits from a floor up. With the lowest floor it skips
// no block, and so finds any NaN.
func (r *sampler) weightFrom(floor, scale float32) (sum float64) {
	for i, peak := range r.peaks {
		if peak >= floor || floor == lowest {
			sum += float64(r.sumWeights(r.block(i), floor, r.largest, scale))
		}
	}
	return sum
}

// eachFrom calls see for the logits from a floor up.
func (r *sampler) eachFrom(floor float32, see func(id int, logit float32)) {
	for i, peak := range r.peaks {
		if peak < floor {
			continue
		}
		for j, logit := range r.block(i) {
			if logit >= floor {
				see(i*logitBlock+j, logit)
			}
		}
	}
}

// ranked returns the k-th largest logit. That is no less than the k-th largest peak, so few logits are in question.
func (r *sampler) ranked(k int) float32 {
	floor := float32(math.Inf(-1))
	if k <= len(r.peaks) {
		floor = selectLargest(append(r.spare[:0], r.peaks...), k)
	}
	candidates := r.spare[:0]
	r.eachFrom(floor, func(_ int, logit float32) { candidates = append(candidates, logit) })
	return selectLargest(candidates, k)
}

// selectLargest returns the k-th largest of x, which it reorders.
func selectLargest(x []float32, k int) float32 {
	for {
		pivot := x[int(mix(uint32(len(x)))>>1)%len(x)]
		above, below := 0, len(x)
		for i := 0; i < below; {
			switch {
			case x[i] > pivot:
				x[i], x[above] = x[above], x[i]
				above++
				i++
			case x[i] < pivot:
				below--
				x[i], x[below] = x[below], x[i]
			default:
				i++
			}
		}
		switch {
		case k <= above:
			x = x[:above]
		case k > below:
			x, k = x[below:], k-below
		default:
			return pivot
		}
	}
}

// list fills ids with those of the largest logits, in order, and returns their number.
func (r *sampler) list(ids []int32) int {
	if len(ids) == 0 {
		return 0
	}
	last, above := r.ranked(len(ids)), ids[:0]
	r.eachFrom(last, func(id int, logit float32) {
		if logit > last {
			above = append(above, int32(id))
		}
	})
	slices.SortFunc(above, func(a, b int32) int { return cmp.Or(cmp.Compare(r.logits[b], r.logits[a]), cmp.Compare(a, b)) })
	r.eachFrom(last, func(id int, logit float32) {
		if logit == last && len(above) < len(ids) {
			above = append(above, int32(id))
		}
	})
	return len(ids)
}

// draw finds no threshold for top-p. It draws without that cut, and if the cut would have removed the winner, draws again
// from the likelier tokens. The noise stays the same, so the first winner that the cut keeps is the best of all that it keeps.
func (r *sampler) draw(a *SampleArgs, row int) int {
	block := slices.Index(r.peaks, r.largest)
	likeliest, temperature := block*logitBlock+slices.Index(r.block(block), r.largest), a.Temperature[row]
	if !(temperature > 0) {
		return likeliest
	}
	floor, scale, allowed := float32(lowest), min(1/temperature, math.MaxFloat32), math.Inf(1)
	if k := int(a.TopK[row]); k > 0 && k < len(r.logits) {
		floor = max(floor, r.ranked(k))
	}
	if p := a.TopP[row]; p < 1 {
		allowed = float64(p) * r.weightFrom(floor, scale)
	}
	if p := a.MinP[row]; p > 0 && p < 1 {
		floor = max(floor, float32(float64(r.largest)+float64(temperature)*math.Log(float64(p))))
	} else if p >= 1 {
		floor = r.largest
	}
	for {
		id := r.race(likeliest, floor, temperature, uint32(a.Keys[row]))
		floor = math.Nextafter32(r.logits[id], math.MaxFloat32)
		if r.logits[id] == r.largest || math.IsInf(allowed, 1) || r.weightFrom(floor, scale) < allowed {
			return id
		}
	}
}

// race returns the first of the tokens from a floor up whose score plus noise is greatest. It starts from one of them, and
// takes logarithms only for the few that may beat the best so far.
func (r *sampler) race(winner int, floor, temperature float32, key uint32) int {
	const mostNoise, slack = 23, 1e-3 // the slack covers the rounding of a bound
	best, scale := noise(Hash(key, uint32(winner))), min(1/temperature, math.MaxFloat32)
	for i, peak := range r.peaks {
		if peak < floor || (peak-r.largest)*scale+mostNoise < best ||
			r.boundDraws(r.block(i), floor, r.largest, scale, key, uint32(i*logitBlock))+slack < best {
			continue
		}
		for j, logit := range r.block(i) {
			id, score := i*logitBlock+j, (logit-r.largest)/temperature
			if hash := Hash(key, uint32(id)); logit >= floor && score+noiseBound(hash)+slack >= best {
				score += noise(hash)
				if score > best || score == best && id < winner {
					winner, best = id, score
				}
			}
		}
	}
	return winner
}

// noise is Gumbel noise. It is large where w is near 0, and there a float32 holds all of the hash's bits.
func noise(hash uint32) float32 {
	w := min((float32(hash)+0.5)*0x1p-32, 1-0x1p-24)
	return float32(-math.Log(-math.Log1p(-float64(w))))
}

// noiseBound is at least the noise, but for rounding. That is below -log(w), and a float's bits, read as an integer, are
// below its logarithm on a known scale.
func noiseBound(hash uint32) float32 {
	return float32(int32(math.Float32bits(float32(hash>>1))))*(-math.Ln2*0x1p-23) + (127+31)*math.Ln2
}
