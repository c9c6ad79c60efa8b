package kernel

func (p *prober) probeDecoding() {
	const n, depth = 128 + 16 + 3, 3 // as probeLength, for routines that unroll further
	for _, dtype := range floatTypes() {
		matrix, x, sums := p.random(dtype, depth*n), p.floats(maxStripRows*depth), p.floats(n)
		stride, strips := n*dtype.Size(), [maxStrips]int{}
		p.addWeightedRows[dtype](sums, x[:depth], &matrix.Data[0], stride)
		p.record(sums...)
		runs := []rowRun{{offset: 2 * stride, count: 1}, {count: 2}}
		for rows := 1; rows <= maxStripRows; rows++ {
			const width = maxStrips * stripWidth
			products := make([]float32, rows*width)
			for first := 0; first < maxStrips; first += p.strips {
				for i := range p.strips {
					strips[i] = (first + i) * 5 * dtype.Size()
				}
				p.multiplyStrips[dtype](&products[first*stripWidth], 4*width, &x[0], 4*depth, rows, &matrix.Data[0], stride, &strips, runs)
			}
			p.record(products...)
		}
	}
	state, out := p.floats(depth*n), p.floats(n)
	p.advanceState(out, &state[0], &p.floats(n)[0], p.floats(depth), &p.floats(depth)[0], 0.75)
	p.record(append(state, out...)...)
	p.record(p.sumWeights(p.floats(n), -1, 2, 0.5), p.boundDraws(p.floats(n), -1, 2, 0.5, 7, 100))
}
