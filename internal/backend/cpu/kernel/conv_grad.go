package kernel

import "github.com/shoal/shoal/internal/base/pool"

// convGrad is one call's plan. Each run of tokens has its own sums for DWeight and DBias, which are then added in order.
type convGrad struct {
	convolution
	sums scratchRows // for each run, rows like those of factors
}

func (g *convGrad) carveShared(c *carver, threads int) {
	g.convolution.carveShared(c, threads)
	g.sums = carveRows(c, max(1, g.runs())*(g.Taps+1), g.Channels)
}

// ConvGradScratch returns the scratch bytes that ConvGrad needs.
func (s *Set) ConvGradScratch(args *ConvArgs, threads int) int {
	var c carver
	g := convGrad{convolution: convolution{Set: s, ConvArgs: *args}}
	g.carveShared(&c, threads)
	return c.used
}

// ConvGrad writes DX, DWeight and DBias, in one pass over X and DOut. It takes no State.
func (s *Set) ConvGrad(p *pool.Pool, scratch []byte, args *ConvArgs) {
	if args.Channels == 0 {
		return
	}
	requireLen("ConvGrad's scratch", len(scratch), s.ConvGradScratch(args, p.Threads()))
	g := &convGrad{convolution: convolution{Set: s, ConvArgs: *args}}
	g.carveShared(&carver{memory: scratch}, p.Threads())
	g.loadFactors()
	clear(g.sums.data)
	p.Run(g.runs()*g.strips(), g.work)
	for i := g.Taps + 1; i < g.runs()*(g.Taps+1); i++ {
		total := g.sums.row(i % (g.Taps + 1))
		g.addRows(total, total, g.sums.row(i))
	}
	if g.DBias.Data != nil {
		g.storeRow(g.DBias, 0, g.sums.row(g.Taps))
	}
	if g.DWeight.Data != nil {
		for tap := range g.Taps {
			for channel, sum := range g.sums.row(tap) {
				g.DWeight.SetAt(channel*g.Taps+tap, sum)
			}
		}
	}
}

// work goes on past its run, since the gradient of a token comes from those that see it.
func (g *convGrad) work(worker, task int) {
	t := g.task(worker, task)
	for token := t.tokens.first; token < t.tokens.end()+g.Taps-1; token++ {
		if token < g.Tokens {
			t.findSlope(token)
		}
		if token < t.tokens.end() {
			g.addToSums(&t, token)
		}
		if done := token - g.Taps + 1; done >= t.tokens.first && g.DX.Data != nil {
			t.storeInputGrad(done)
		}
	}
}

// slope returns the gradient before the activation, for one of the latest tokens.
func (t *convTask) slope(token int) []float32 { return t.slopes.row(token % t.Taps)[:t.width] }

func (t *convTask) findSlope(token int) {
	dOut, slope := t.loadRow(t.DOut, t.at(token), t.spare), t.slope(token)
	if !t.SiLU {
		t.load(token)
		copy(slope, dOut)
		return
	}
	t.convolve(t.sum, token)
	x := firstByte(t.sum)
	t.vectorOps[OpSiluGrad](firstByte(slope), x, firstByte(dOut), x, t.width, 0, t.upcoming(t.DOut, token), 64)
}

func (g *convGrad) addToSums(t *convTask, token int) {
	slope, first := t.slope(token), t.tokens.first/convTokens*(g.Taps+1)
	if g.DBias.Data != nil {
		sum := g.sums.row(first + g.Taps)[t.first:][:t.width]
		g.addRows(sum, sum, slope)
	}
	if g.DWeight.Data != nil {
		for distance := range t.reach(token) + 1 {
			sum := g.sums.row(first + g.Taps - 1 - distance)[t.first:][:t.width]
			t.mulAdd(sum, slope, t.input(token, distance), sum, t.upcoming(t.X, token))
		}
	}
}

func (t *convTask) storeInputGrad(token int) {
	dx := rowBuffer(t.DX, t.at(token), t.sum)
	t.vectorOps[OpMul].apply(firstByte(dx), firstByte(t.slope(token)), firstByte(t.factor(0)), t.width)
	for distance := 1; distance < min(t.Taps, t.Tokens-token); distance++ {
		if distance > t.reach(token+distance) {
			break // another document has begun
		}
		t.mulAdd(dx, t.slope(token+distance), t.factor(distance), dx, t.upcoming(t.DX, token))
	}
	t.storeRow(t.DX, t.at(token), dx)
}
