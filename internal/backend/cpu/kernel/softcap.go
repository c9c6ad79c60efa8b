package kernel

import "unsafe"

// softCap squashes scores or logits into (-limit, limit) by limit*tanh(x/limit).
type softCap struct {
	*Set
	limit, inverse, one [splatLanes]float32
}

// newSoftCap returns nil for a limit of 0, which means none.
func (s *Set) newSoftCap(limit float32) *softCap {
	if limit == 0 {
		return nil
	}
	c := &softCap{Set: s}
	fillFloats(c.limit[:], limit)
	fillFloats(c.inverse[:], 1/limit)
	fillFloats(c.one[:], 1)
	return c
}

// apply caps x in place. If slopes is not nil, it gets the derivative at each element.
func (c *softCap) apply(x, slopes []float32) {
	const secondIsSplat, thirdIsSplat = 1 << 1, 1 << 2
	run := func(op VectorOp, dst, second, third []float32, splats uint) {
		first := firstByte(x)
		c.vectorOps[op](firstByte(dst), first, firstByte(second), firstByte(third), len(x), splats,
			uintptr(unsafe.Pointer(first)), 0)
	}
	if len(x) == 0 {
		return
	}
	run(OpMul, x, c.inverse[:], x, secondIsSplat)
	run(OpTanh, x, x, x, 0)
	if slopes != nil {
		run(opMulSubFrom, slopes[:len(x)], x, c.one[:], thirdIsSplat)
	}
	run(OpMul, x, c.limit[:], x, secondIsSplat)
}

// chain multiplies gradients by the slopes that apply gave.
func (c *softCap) chain(grads, slopes []float32) {
	if len(grads) > 0 {
		c.vectorOps[OpMul].apply(firstByte(grads), firstByte(grads), firstByte(slopes[:len(grads)]), len(grads))
	}
}
