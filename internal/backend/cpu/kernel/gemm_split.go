package kernel

import "github.com/shoal/shoal/internal/base/arith"

// planMatMul cuts a product into tasks. It reads no element of the operands.
func (s *Set) planMatMul(args *MatMulArgs, threads int) *matMul {
	m := &matMul{Set: s, MatMulArgs: *args, threads: threads}
	m.planDepth()
	m.tasks = m.split()
	m.tapered = m.canTaper()
	return m
}

// planDepth cuts K into blocks of about equal depth.
func (m *matMul) planDepth() {
	m.paired = m.pairs.pairable(&m.MatMulArgs)
	m.allK, m.pairedK = m.totalK(), m.depthOf(m.paired)
	blocks := max(1, arith.CeilDiv(m.allK-m.spareDepth(), m.gemm.depth))
	m.depth = roundUp(arith.CeilDiv(m.allK, blocks), depthUnit)
}

// maxRows returns the height of the tallest task. It falls as threads grow, to bound the scratch.
func (m *matMul) maxRows() int {
	const minStrips, maxStrips, threadsAtMax = 4, 22, 12
	return max(minStrips, maxStrips/arith.CeilDiv(m.threads, threadsAtMax)) * stripRows
}

// split chooses the tasks: as large as the caches allow, because each packs its own operands,
// and then cut across their longer side until the threads can finish together. It returns their number.
func (m *matMul) split() int {
	const plentyPerThread, minRows, thinRows, smallTask = 12, 2 * tileRows, 64, 128 * 128
	tasksPerThread := 3
	// With few rows, or small tasks that must each pack their own B, the time goes into reading B.
	if m.M <= thinRows || m.M*m.N < smallTask*m.threads && m.allK*m.N > maxSharedFloats {
		tasksPerThread = 1
	}
	panels := arith.CeilDiv(m.N, m.gemm.panel)
	m.rowParts, m.colParts = arith.CeilDiv(m.M, m.maxRows()), arith.CeilDiv(m.N, m.gemm.width)
	// Below about 5 microseconds of work, a task is not worth handing to another thread.
	worthwhile := max(m.M, fewRows) * m.N * (m.allK + 16) >> 19
	for {
		tasks, rows, cols := m.rowParts*m.colParts, m.M/m.rowParts, m.N/m.colParts
		turns := roundUp(tasks, m.threads) // even tasks leave at most a twentieth of these empty
		even := turns >= tasksPerThread*m.threads && 20*tasks >= 19*turns
		canCutRows := rows >= 2*minRows
		canCutCols := m.colParts < panels && (m.Epilogue == nil || tasks < m.threads || m.M <= fewRows)
		switch {
		case m.threads == 1 || even && tasks >= m.threads || tasks >= min(plentyPerThread*m.threads, worthwhile):
			return tasks
		case even && canCutRows:
			// A few threads have no task. Cutting all the columns again would give most a second, so only some are cut.
			return m.threads
		case canCutRows && (rows >= cols || !canCutCols || m.Epilogue != nil):
			m.rowParts++
		case canCutCols:
			m.colParts++
		default:
			return tasks
		}
	}
}

// canTaper reports whether the tasks should run from tall to short. Cores seldom keep the same pace, so with a few equal
// tasks each, one would wait for much of another's last. With fewer still, the tallest would be too long.
func (m *matMul) canTaper() bool {
	const minRows = 4 * tileRows
	perThread := m.tasks / m.threads
	_, tallest := taperedPart(m.M, tileRows, m.rowParts, 0)
	return m.threads > 1 && (perThread == 3 || perThread == 4) &&
		tallest <= m.maxRows() && m.M >= minRows*m.rowParts*m.rowParts
}

// block is a task's rectangle of the product, and a range of k.
type block struct{ row, rows, col, cols, k, depth int }

// firstBlock returns where a task begins. Past the last task, it has no rows.
func (m *matMul) firstBlock(task int) block {
	if task >= m.tasks {
		return block{}
	}
	b := block{depth: m.cutBefore(m.depth)}
	colPart := evenPartAt(m.tasks, m.colParts, task)
	firstTask, rowParts := evenPart(m.tasks, 1, m.colParts, colPart)
	b.row, b.rows = evenPart(m.M, tileRows, rowParts, task-firstTask)
	if m.tapered {
		colPart = task % m.colParts
		b.row, b.rows = taperedPart(m.M, tileRows, m.rowParts, task/m.colParts)
	}
	b.col, b.cols = evenPart(m.N, m.gemm.panel, m.colParts, colPart)
	return b
}

// cutBefore returns the last place, up to k, where a block may end.
func (m *matMul) cutBefore(k int) int {
	if k >= m.allK {
		return m.allK
	}
	return k - m.firstSegment(k, 1).k%depthUnit
}

// evenPart cuts n into nearly equal parts, at multiples of unit, and returns one of them.
func evenPart(n, unit, parts, index int) (first, count int) {
	units := arith.CeilDiv(n, unit)
	first = units * index / parts * unit
	return first, min(units*(index+1)/parts*unit, n) - first
}

// evenPartAt returns the index of the part that holds an element, when evenPart's unit is 1.
func evenPartAt(n, parts, element int) int { return ((element+1)*parts - 1) / n }

// taperedPart is evenPart for parts whose sizes go as ... 5, 3, 1.
func taperedPart(n, unit, parts, index int) (first, count int) {
	units := arith.CeilDiv(n, unit)
	start := func(i int) int { return min(n, (units-units*(parts-i)*(parts-i)/(parts*parts))*unit) }
	return start(index), start(index+1) - start(index)
}
