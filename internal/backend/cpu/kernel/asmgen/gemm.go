package main

import (
	. "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// productType spells kernel.product, where the fields are explained. The compiler checks
// that the two agree.
const productType = `struct {
	m, n, k int
	a []float32; aRow, aStep int
	b []float32; bStep, bPanel int
	start []float32; startStride int
	addend, out []float32; outStride int
	hints []uintptr
}`

const (
	tileRows     = 6
	stepsPerHint = 8
	cacheLine    = 64
)

// tileVectors returns the width of the largest tile whose sums stay in registers beside
// a row of B and an element of A.
func (v *isa) tileVectors() int { return (v.registers - 1) / (tileRows + 1) }

// hintBytes returns how much memory one prefetch hint covers.
func (v *isa) hintBytes() int { return 16 * v.lanes }

func gemm(v *isa) {
	multiply(v, false)
	peak(v)
}

// multiplier emits the product routine: two loops over register tiles, each of which
// is one pass over k.
type multiplier struct {
	*isa
	p                  gotypes.Component
	row, col, panel    reg.Register // the tile's corner, and its panel of B
	aRow, aStep, bStep reg.Register // in bytes
	hint               reg.Register
	hintsEnd           Mem
	paired             bool // the first steps of k are pairs of bfloat16
}

func multiply(v *isa, paired bool) {
	if paired {
		v.function("multiplyPairs", "func(p "+productType+", pairs int)")
	} else {
		v.function("multiply", "func(p "+productType+")")
	}
	p := Param("p")
	g := multiplier{
		isa: v, p: p, paired: paired, row: GP64(), col: GP64(), panel: GP64(),
		aRow: scaled(p.Field("aRow"), 4), aStep: scaled(p.Field("aStep"), 4), bStep: scaled(p.Field("bStep"), 4),
		hint: Load(p.Field("hints").Base(), GP64()), hintsEnd: AllocLocal(8),
	}
	end := scaled(p.Field("hints").Len(), 8)
	ADDQ(g.hint, end)
	MOVQ(end, g.hintsEnd)

	XORQ(g.row, g.row)
	for _, rows := range []int{tileRows, 4, 2, 1} {
		g.whileRoom(g.row, rows, g.field("m"), func() { g.band(rows) })
	}
	v.ret()
}

func (g *multiplier) field(name string) Mem { return address(g.p.Field(name)) }

// band emits all the tiles of some rows: whole panels, then a narrower masked one.
func (g *multiplier) band(rows int) {
	XORQ(g.col, g.col)
	Load(g.p.Field("b").Base(), g.panel)
	g.whileRoom(g.col, g.tileVectors()*g.lanes, g.field("n"), func() {
		g.tile(rows, g.tileVectors(), false)
		ADDQ(scaled(g.p.Field("bPanel"), 4), g.panel)
	})
	done := g.label("band")
	for vectors := g.tileVectors(); vectors > 0; vectors-- {
		narrower := g.label("narrower")
		g.lastLanes(vectors)
		JLE(LabelRef(narrower))
		g.tile(rows, vectors, true)
		JMP(LabelRef(done))
		Label(narrower)
	}
	Label(done)
}

// lastLanes returns how many columns are left for a tile's last vector, and sets the flags by it.
func (g *multiplier) lastLanes(vectors int) reg.Register {
	left := Load(g.p.Field("n"), GP64())
	SUBQ(g.col, left)
	SUBQ(U8((vectors-1)*g.lanes), left)
	return left
}

// sums is a tile's accumulators, by row.
type sums [][]reg.VecVirtual

func (g *multiplier) tile(rows, vectors int, masked bool) {
	Commentf("A tile of %d rows by %d vectors.", rows, vectors)
	tile := make(sums, rows)
	for i := range tile {
		for range vectors {
			tile[i] = append(tile[i], g.zero())
		}
	}
	g.ifPresent("start", func() {
		g.visit(tile, masked, "start", "startStride", func(sum reg.Register, at Mem, t *tail) {
			VMOVAPS(g.load(f32, at, t), sum)
		})
	})
	g.accumulate(tile, rows == tileRows || rows >= 4 && !masked, rows == tileRows && !masked && !g.neon())
	g.ifPresent("addend", func() {
		g.visit(tile, masked, "addend", "outStride", func(sum reg.Register, at Mem, t *tail) {
			VADDPS(g.load(f32, at, t), sum, sum)
		})
	})
	g.visit(tile, masked, "out", "outStride", func(sum reg.Register, at Mem, t *tail) {
		g.store(f32, sum, at, t)
	})
}

func (g *multiplier) ifPresent(slice string, body func()) {
	absent := g.label("absent")
	CMPQ(address(g.p.Field(slice).Len()), U8(0))
	JE(LabelRef(absent))
	body()
	Label(absent)
}

// visit pairs each accumulator with its place in a row-major matrix.
func (g *multiplier) visit(tile sums, masked bool, matrix, stride string, each func(reg.Register, Mem, *tail)) {
	var last *tail
	if masked {
		last = g.tail(g.lastLanes(len(tile[0])))
	}
	rowBytes, at := scaled(g.p.Field(stride), 4), GP64()
	MOVQ(g.row, at)
	IMULQ(rowBytes, at)
	ADDQ(address(g.p.Field(matrix).Base()), at)
	LEAQ(Mem{Base: at, Index: g.col, Scale: 4}, at)
	for i, row := range tile {
		if i > 0 {
			ADDQ(rowBytes, at)
		}
		for j, sum := range row {
			var t *tail
			if j == len(row)-1 {
				t = last
			}
			each(sum, Mem{Base: at, Disp: j * g.bytes()}, t)
		}
	}
}

// accumulate emits the loop over k, with a shorter form for the usual strides if the tile is a common one.
func (g *multiplier) accumulate(tile sums, unrolled, common bool) {
	// One pointer reaches three rows of A through the addressing modes.
	a, b := []reg.Register{GP64()}, GP64()
	MOVQ(g.row, a[0])
	IMULQ(g.aRow, a[0])
	ADDQ(address(g.p.Field("a").Base()), a[0])
	if len(tile) > 3 {
		a = append(a, GP64())
		LEAQ(Mem{Base: a[0], Index: g.aRow, Scale: 2}, a[1])
		ADDQ(g.aRow, a[1])
	}
	MOVQ(g.panel, b)
	fused := func(x, y, sum reg.Register) { VFMADD231PS(x, y, sum) }
	loop := func(left reg.Register, unrolled bool, multiplyAdd func(x, y, sum reg.Register)) {
		if unrolled && common {
			g.denseSteps(left, a, b, func(k int) { g.step(tile, a, b, k, multiplyAdd) })
		}
		g.steps(left, unrolled, func() {
			g.step(tile, a, b, 0, multiplyAdd)
			for _, pointer := range a {
				ADDQ(g.aStep, pointer)
			}
			ADDQ(g.bStep, b)
		})
	}
	if !g.paired {
		loop(Load(g.p.Field("k"), GP64()), unrolled, fused)
		return
	}
	loop(argument("pairs"), unrolled, dotPairs)
	rest := Load(g.p.Field("k"), GP64())
	SUBQ(address(Param("pairs")), rest)
	loop(rest, false, fused)
}

func (g *multiplier) panelBytes() int { return g.tileVectors() * g.bytes() }

// denseSteps takes most of the steps that are left if A's rows and B's panel have no gaps. The pointers then move once
// a round, which saves an eighth of the instructions; that counts on a core whose other thread is busy too.
func (g *multiplier) denseSteps(left reg.Register, a []reg.Register, b reg.Register, step func(k int)) {
	again, done := g.label("dense"), g.label("sparse")
	CMPQ(g.aStep, U8(4))
	JNE(LabelRef(done))
	CMPQ(g.bStep, U32(g.panelBytes()))
	JNE(LabelRef(done))
	CMPQ(left, U8(stepsPerHint))
	JL(LabelRef(done))
	Label(again)
	g.prefetch()
	for k := range stepsPerHint {
		step(k)
	}
	for _, pointer := range a {
		ADDQ(U8(4*stepsPerHint), pointer)
	}
	ADDQ(U32(g.panelBytes()*stepsPerHint), b)
	SUBQ(U8(stepsPerHint), left)
	CMPQ(left, U8(stepsPerHint))
	JGE(LabelRef(again))
	Label(done)
}

// steps emits a loop that counts left down, and follows hints as it goes.
func (g *multiplier) steps(left reg.Register, unrolled bool, step func()) {
	single, again, stepped, done := g.label("single"), g.label("k"), g.label("step"), g.label("summed")
	if unrolled {
		CMPQ(left, U8(stepsPerHint))
		JL(LabelRef(single))
		Label(again)
		g.prefetch()
		for range stepsPerHint {
			step()
		}
		SUBQ(U8(stepsPerHint), left)
		CMPQ(left, U8(stepsPerHint))
		JGE(LabelRef(again))
	}
	Label(single)
	DECQ(left)
	JL(LabelRef(done))
	TESTQ(U32(stepsPerHint-1), left)
	JNE(LabelRef(stepped))
	g.prefetch()
	Label(stepped)
	step()
	JMP(LabelRef(single))
	Label(done)
}

// step adds the outer product of a column of A and a row of B, which lie k dense steps past the pointers.
func (g *multiplier) step(tile sums, a []reg.Register, b reg.Register, k int, multiplyAdd func(x, y, sum reg.Register)) {
	var bRow []reg.VecVirtual
	for j := range tile[0] {
		bRow = append(bRow, g.copy(Mem{Base: b, Disp: k*g.panelBytes() + j*g.bytes()}))
	}
	for i, row := range tile {
		at := Mem{Base: a[i/3], Disp: 4 * k}
		if i%3 > 0 {
			at = at.Idx(g.aRow, uint8(i%3))
		}
		element := g.broadcast(at)
		for j, sum := range row {
			multiplyAdd(bRow[j], element, sum)
		}
	}
}

// prefetch follows the next hint, if one is left.
func (g *multiplier) prefetch() {
	none, at := g.label("hinted"), GP64()
	CMPQ(g.hint, g.hintsEnd)
	JAE(LabelRef(none))
	MOVQ(Mem{Base: g.hint}, at)
	ADDQ(U8(8), g.hint)
	for offset := 0; offset < g.hintBytes(); offset += cacheLine {
		PREFETCHT0(Mem{Base: at, Disp: offset})
	}
	Label(none)
}

// peak emits the yardstick for the other routines: nothing but independent multiply-adds.
func peak(v *isa) {
	v.function("peak", "func(rounds int)")
	chains := 12
	if v.neon() {
		chains = 24 // for four pipes of four cycles each
	}
	x := v.copy(v.constant(0x1p-10))
	var tile []reg.VecVirtual
	for range chains {
		tile = append(tile, v.zero())
	}
	v.repeat(address(Param("rounds")), func() {
		for _, sum := range tile {
			VFMADD231PS(x, x, sum)
		}
	})
	v.ret()
}
