package kernel

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/shoal/shoal/internal/base/arith"
	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/tensor"
)

func TestMatMulFeedsManyThreads(t *testing.T) {
	eachGeometry(t, func(t *testing.T, s *Set) {
		for _, shape := range [][3]int{{1024, 576, 576}, {512, 192, 576}, {576, 576, 1024}, {256, 576, 49152}} {
			if m := s.planMatMul(&MatMulArgs{M: shape[0], N: shape[1], K: shape[2]}, 64); m.tasks < m.threads {
				t.Errorf("%v makes only %d tasks", shape, m.tasks)
			}
		}
	})
}

// Each task of this product packs its own B, which is most of its time, so a second turn would nearly double that.
func TestFeedingTheLastThreadsAddsNoTurn(t *testing.T) {
	if m := withGeometry(AVX512).planMatMul(&MatMulArgs{M: 256, N: 576, K: 49152}, 64); m.tasks > m.threads {
		t.Errorf("%d tasks for %d threads", m.tasks, m.threads)
	}
}

// randomSizes returns a product without data: in float32 or bfloat16, of up to three terms, and maybe with an epilogue.
func randomSizes(rng *rand.Rand) *MatMulArgs {
	o := Operand{Buf: Buf{DType: []tensor.DType{tensor.Float32, tensor.BFloat16}[rng.IntN(2)]}}
	args := &MatMulArgs{M: anySize(rng, 13), N: anySize(rng, 14), K: anySize(rng, 16), A: o, B: o}
	for range rng.IntN(3) {
		args.More = append(args.More, Term{anySize(rng, 8), o, o})
	}
	if rng.IntN(2) == 0 {
		args.Epilogue = func(int, Tile) {}
	}
	return args
}

// isRagged reports whether some parts of the columns have more tasks than others.
func isRagged(m *matMul) bool { return m.tasks%m.colParts != 0 }

// eachRandomPlan checks the plans of many products on up to 256 threads, at every level.
func eachRandomPlan(t *testing.T, check func(m *matMul) error) {
	eachGeometry(t, func(t *testing.T, s *Set) {
		s.pairs.multiply = func(product, int) {} // so that bfloat16 is planned in pairs
		rng := rand.New(rand.NewPCG(3, 4))
		var tapered, ragged bool
		for range 10000 {
			m := s.planMatMul(randomSizes(rng), anySize(rng, 8))
			if err := check(m); err != nil {
				t.Fatalf("%dx%dx%d in %d tasks on %d threads: %v", m.M, m.N, m.allK, m.tasks, m.threads, err)
			}
			tapered = tapered || m.tapered
			ragged = ragged || isRagged(m)
		}
		if !tapered || !ragged {
			t.Errorf("a kind of plan never came up: tapered %v, ragged %v", tapered, ragged)
		}
	})
}

func TestEveryThreadGetsATaskOfALargeProduct(t *testing.T) {
	const taskRows, taskWork = 4 * tileRows, 1 << 19
	eachRandomPlan(t, func(m *matMul) error {
		pieces := max(1, m.M/taskRows) * arith.CeilDiv(m.N, m.gemm.panel)
		if want := min(m.threads, pieces, m.M*m.N*m.allK/taskWork); m.tasks < want {
			return fmt.Errorf("it has work for %d", want)
		}
		return nil
	})
}

func TestTasksCoverAProductOnce(t *testing.T) {
	eachRandomPlan(t, func(m *matMul) error {
		done := map[int]block{} // by first column, what the tasks so far have covered
		for task := range m.tasks {
			b := m.firstBlock(task)
			above := done[b.col]
			if b.rows <= 0 || b.cols <= 0 || b.row != above.rows || b.row > 0 && b.cols != above.cols {
				return fmt.Errorf("task %d is %+v, below %+v", task, b, above)
			}
			done[b.col] = block{rows: b.row + b.rows, cols: b.cols}
		}
		col := 0
		for range len(done) {
			if col%m.gemm.panel != 0 || done[col].rows != m.M {
				return fmt.Errorf("from column %d, the tasks cover %+v", col, done[col])
			}
			col += done[col].cols
		}
		if col != m.N {
			return fmt.Errorf("the tasks end at column %d", col)
		}
		return nil
	})
}

func TestTasksFitTheirScratch(t *testing.T) {
	eachRandomPlan(t, func(m *matMul) error {
		var c carver
		m.carveShared(&c)
		sizes := MatMulArgs{M: m.M, N: m.N, K: m.K, More: m.More}
		if need, given := c.used+m.threads*m.workerBytes, m.MatMulScratch(&sizes, m.threads); need > given {
			return fmt.Errorf("it needs %d bytes, and is given %d", need, given)
		}
		for task := range m.tasks {
			if b := m.firstBlock(task); b.rows > m.maxRows() || b.cols > m.gemm.width {
				return fmt.Errorf("task %d is %+v", task, b)
			}
		}
		return nil
	})
}

func TestProductsKeepTheirBitsInEveryGeometry(t *testing.T) {
	const threads = 21
	pools := []*pool.Pool{newPool(t, 1), newPool(t, threads)}
	rng := rand.New(rand.NewPCG(7, 8))
	ragged := false
	for _, shape := range [][]int{{60, 640, 420}, {230, 330, 100, 16}, {400, 12, 801}} {
		c := newProductCase(t, rng, shape[0], shape[1], shape[2:], 0)
		eachGeometry(t, func(t *testing.T, s *Set) {
			c.check(t, s, pools)
			ragged = ragged || isRagged(s.planMatMul(&c.MatMulArgs, threads))
		})
	}
	if !ragged {
		t.Error("no plan was ragged")
	}
}
