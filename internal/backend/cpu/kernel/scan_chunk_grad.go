package kernel

// valueGrads writes DV. It fills dAnswers, and starts dBeta and dUntilEnd with what comes from the next state.
func (t *scanGradTask) valueGrads() {
	n := t.tokens.count
	dOut, dWritten := t.dAnswers.cut(0, n), t.dWritten.cut(0, n)
	t.read(dOut, t.valuesOf(t.DOut, t.head), t.tokens.first)
	clear(t.dBeta)
	clear(t.dUntilEnd)
	if t.passedOn {
		t.multiply(dWritten, t.keys, t.state, false)
		for j, decay := range t.decays.row(n - 1)[:n] {
			dot := t.dot(dWritten.row(j), t.written.row(j))
			t.dBeta[j], t.dUntilEnd[j] = dot*decay, dot*t.untilEnd[j]
		}
		t.scaleRows(dWritten, dWritten, t.untilEnd)
	}
	weighted := t.dScores.corner(n, n)
	t.apply(OpMul, weighted, t.scores, t.weights)
	t.multiply(dWritten, weighted.transpose(), dOut, t.passedOn)
	if t.Delta {
		negated := t.dAnswers.cut(n, n)
		t.multiply(negated, t.inverse.transpose(), dWritten, false)
		t.apply(OpNeg, dWritten, negated, negated)
	}
	t.write(t.valuesOf(t.DV, t.head), t.tokens.first, dWritten)
}

// keyGrads stores DQ and DK, and takes the state's gradient to the start of the chunk. It leaves in scores the product of
// each with its gradient, before the weights. It returns the gradient of the logarithm of the whole chunk's decay.
func (t *scanGradTask) keyGrads() (across float64) {
	n, rows := t.tokens.count, t.readers.rows
	dAnswers, dScores, scores := t.dAnswers.cut(0, rows), t.dScores.corner(rows, n), t.scores.corner(rows, n)
	t.multiply(dScores, dAnswers, t.flip(t.writtenT, t.written), false)
	for i := n; i < rows; i++ {
		dScores.row(i)[i-n] = 0 // a key does not read what its own token writes
	}
	t.apply(OpMul, scores, scores, dScores)
	for first := 0; first < rows; first += n {
		t.apply(OpMul, dScores.cut(first, n), dScores.cut(first, n), t.weights)
	}

	dReaders, dKeys := t.dStack.cut(0, rows), t.dStack.cut(n, n)
	clear(t.dSinceStart)
	if t.continues() {
		for first := 0; first < rows; first += n {
			t.scaleRows(dAnswers.cut(first, n), dAnswers.cut(first, n), t.sinceStart)
		}
		t.multiply(dReaders, dAnswers, t.stateT(), false)
		for i := range rows {
			t.dSinceStart[i%n] += t.dot(dReaders.row(i), t.readers.row(i))
		}
	}
	t.multiply(dReaders, dScores, t.keys, t.continues())
	t.multiply(dKeys, dScores.transpose(), t.readers, t.Delta)
	if t.passedOn {
		t.multiply(dKeys, t.remaining(), t.flip(t.dStateT, t.state), true)
	}
	t.storeKeyGrads()

	if t.continues() && t.passedOn {
		stateT := t.stateT()
		for i := range stateT.rows {
			across += float64(t.sinceStart[n-1] * t.dot(t.dStateT.row(i), stateT.row(i)))
		}
		t.scale(t.state, t.sinceStart[n-1])
	}
	if t.continues() {
		t.multiply(t.state, t.readers.transpose(), dAnswers, t.passedOn)
	}
	return across
}

func (t *scanGradTask) storeKeyGrads() {
	for which, to := range [...]Buf{t.DQ, t.DK} {
		grads := t.dStack.cut(which*t.tokens.count, t.tokens.count)
		if t.group() == 1 {
			t.write(t.keysOf(to, t.head), t.tokens.first, grads)
			continue
		}
		if sum := t.plan.keySum(t.bundle, which, t.tokens); t.head%t.group()%scanBundle == 0 {
			copy(sum.data, grads.data)
		} else {
			t.apply(OpAdd, sum, sum, grads)
		}
	}
}

// gateGrads writes DBeta and DLogDecay. A token's decay acts on all that is written before it and read from it on, so its
// gradient is a sum over those pairs. No term is added only to be taken away again, which would bury the small gradient of a
// strong decay in rounding errors.
func (t *scanGradTask) gateGrads(across float64) {
	n := t.tokens.count
	pairs := t.scores.corner(n, n)
	if t.Delta {
		t.apply(OpAdd, pairs, pairs, t.scores.cut(n, n))
	}
	t.apply(OpMul, pairs, pairs, t.decays)
	// Going back, dUntilEnd[j] gathers all the readers of token j from token i on, and across those of the earlier state.
	for i := n - 1; i >= 0; i-- {
		across += float64(t.dSinceStart[i])
		row, sum := pairs.row(i), float32(0)
		for j, pair := range row[:i] {
			t.dBeta[j] += pair
			t.dUntilEnd[j] += pair * t.beta[j]
			sum += t.dUntilEnd[j]
		}
		at := (t.tokens.first+i)*t.Heads + t.head
		t.DLogDecay[at] = float32(across + float64(sum))
		if t.Delta {
			t.DBeta[at] = t.dBeta[i] + row[i]
		}
	}
}
