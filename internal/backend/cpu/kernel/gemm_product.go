package kernel

import (
	"unsafe"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/format/quant"
)

// product describes out = addend + (start + a·b) on float32 blocks that fit in the caches.
// Each element is one chain of multiply-adds over k, from its start. It is an alias so that
// the generated declarations can spell the same type.
type product = struct {
	m, n, k int
	// Element (i, k) of A is a[i*aRow + k*aStep].
	a           []float32
	aRow, aStep int
	// B lies in panels of a fixed width, bPanel apart, whose rows are bStep apart.
	// The last panel's rows are padded to whole vectors.
	b             []float32
	bStep, bPanel int
	// Start and addend are zero if empty, and either may alias out. Addend has out's stride.
	start       []float32
	startStride int
	addend, out []float32
	outStride   int
	// Hints are addresses to prefetch, at a steady pace, under cover of the arithmetic.
	hints []uintptr
}

// gemmRoutines is one level's product routine, with the block sizes that suit it.
type gemmRoutines struct {
	geometry
	multiply func(p product)
	// Each round of spin is one multiply-add on each of spinChains vectors. It is nil at level Plain.
	spin       func(rounds int)
	spinChains int
}

// tileRows is the height of a register tile. Other heights work, a little more slowly.
const tileRows = 6

// stepsPerHint is how many steps of k a register tile takes for each hint that it follows.
const stepsPerHint = 8

// run computes a product.
func (r *gemmRoutines) run(p *product, hints *hintList) {
	r.prepare(p, hints)
	r.multiply(*p)
}

// prepare checks that a product stays inside its slices, and gives it as many hints off the end of the list as it
// has time for.
func (r *gemmRoutines) prepare(p *product, hints *hintList) {
	if p.k > 0 {
		last := p.n - 1
		_ = p.a[(p.m-1)*p.aRow+(p.k-1)*p.aStep]
		_ = p.b[last/r.panel*p.bPanel+(p.k-1)*p.bStep+(last%r.panel|(r.lanes-1))]
	}
	if len(p.start) > 0 {
		_ = p.start[extent(p.m, p.n, p.startStride)-1]
	}
	if len(p.addend) > 0 {
		_ = p.addend[extent(p.m, p.n, p.outStride)-1]
	}
	_ = p.out[extent(p.m, p.n, p.outStride)-1]
	p.hints = hints.take(arith.CeilDiv(p.m, tileRows) * arith.CeilDiv(p.n, r.panel) * arith.CeilDiv(p.k, stepsPerHint))
}

const cacheLine = 64

// maxHints is more than the largest product has time to follow.
const maxHints = 4096

// hintList collects the memory that the work after a product will need. The addresses are
// only ever prefetched, which cannot fault.
type hintList struct {
	addresses []uintptr
	step      uintptr
}

func (r *gemmRoutines) carveHints(c *carver) hintList {
	return hintList{carve[uintptr](c, maxHints)[:0], uintptr(r.hintBytes)}
}

// add appends a block of a matrix, as far as there is room.
func (h *hintList) add(o *Operand, row, col, rows, cols int) {
	if h.step == 0 || rows <= 0 {
		return
	}
	if o.Format != 0 {
		h.addQuantized(o, row, col, rows, cols)
		return
	}
	first := uintptr(unsafe.Pointer(unsafe.SliceData(o.span(row, col, rows, cols).Data)))
	rows, cols = o.stored(rows, cols)
	length, stride := uintptr(cols*o.DType.Size()), uintptr(o.Stride*o.DType.Size())
	if length == stride && length*uintptr(rows) < maxHints/2*h.step {
		rows, length, stride = 1, length*uintptr(rows), 0 // No hint need then reach past the end of a row.
	}
	// Row starts differ in alignment only if the stride does, and then any row may need the slack.
	slack := first % cacheLine
	if stride%cacheLine != 0 {
		slack = cacheLine - 1
	}
	perRow, step := arith.CeilDiv(int(length+slack), int(h.step)), h.step
	// Four at a time, and the next row overwrites any excess.
	free := h.addresses[len(h.addresses):cap(h.addresses)]
	for range min(rows, (len(free)-3)/max(perRow, 1)) {
		for i, at := 0, first; i < perRow; i, at = i+4, at+4*step {
			four := (*[4]uintptr)(free[i:])
			four[0], four[1], four[2], four[3] = at, at+step, at+2*step, at+3*step
		}
		free, first = free[perRow:], first+stride
	}
	h.addresses = h.addresses[:cap(h.addresses)-len(free)]
}

func (h *hintList) addQuantized(o *Operand, row, col, rows, cols int) {
	row, col = o.stored(row, col)
	rows, cols = o.stored(rows, cols)
	codes, scales := o.storage()
	h.add(&codes, row, quant.CodeBytes(o.Format, col), rows, quant.CodeBytes(o.Format, cols))
	first := col / o.Format.Block()
	h.add(&scales, row, first, rows, o.Format.Blocks(col+cols)-first)
}

// take removes and returns the last n addresses, or as many as there are.
func (h *hintList) take(n int) []uintptr {
	left := max(0, len(h.addresses)-n)
	taken := h.addresses[left:]
	h.addresses = h.addresses[:left]
	return taken
}

// reset forgets the addresses.
func (h *hintList) reset() { h.addresses = h.addresses[:0] }

// multiplyPlain works in tiles of two rows by four columns, which fit any CPU's registers.
// The compiler fuses its multiply-adds only where the target always has the instruction.
func multiplyPlain(p product) {
	for i := 0; i < p.m; i += 2 {
		rows := min(2, p.m-i)
		for j := 0; j < p.n; j += plainLanes {
			cols := min(plainLanes, p.n-j)
			var sums [2][plainLanes]float32
			if len(p.start) > 0 {
				for r := range rows {
					copy(sums[r][:cols], p.start[(i+r)*p.startStride+j:])
				}
			}
			accumulatePlain(&sums, &p, i*p.aRow, (rows-1)*p.aRow, j/plainPanel*p.bPanel+j%plainPanel)
			for r := range rows {
				at := (i+r)*p.outStride + j
				for c, sum := range sums[r][:cols] {
					if len(p.addend) > 0 {
						sum += p.addend[at+c]
					}
					p.out[at+c] = sum
				}
			}
		}
	}
}

func accumulatePlain(sums *[2][plainLanes]float32, p *product, aAt, secondRow, bAt int) {
	s0, s1, s2, s3 := sums[0][0], sums[0][1], sums[0][2], sums[0][3]
	t0, t1, t2, t3 := sums[1][0], sums[1][1], sums[1][2], sums[1][3]
	a, b := p.a, p.b
	for range p.k {
		x, y, row := a[aAt], a[aAt+secondRow], b[bAt:bAt+plainLanes:bAt+plainLanes]
		s0, s1, s2, s3 = s0+x*row[0], s1+x*row[1], s2+x*row[2], s3+x*row[3]
		t0, t1, t2, t3 = t0+y*row[0], t1+y*row[1], t2+y*row[2], t3+y*row[3]
		aAt += p.aStep
		bAt += p.bStep
	}
	*sums = [2][plainLanes]float32{{s0, s1, s2, s3}, {t0, t1, t2, t3}}
}
