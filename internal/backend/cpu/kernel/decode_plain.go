package kernel

import (
	"math"
	"unsafe"

	"github.com/shoal/shoal/tensor"
)

const (
	// stripWidth is the number of neighbouring columns that multiplyStrips reads from one place.
	stripWidth = 16
	// A call of multiplyStrips has at most this many strips, and this many rows of x.
	maxStrips, maxStripRows = 4, 6
)

// A rowRun is count rows of a matrix, at least one, which start at an offset in bytes. While a routine reads them, it
// prefetches as many bytes from the address ahead.
type rowRun = struct {
	offset, count int
	ahead         uintptr
}

// A stripsFunc sets rows of sums to the product of as many rows of x and a matrix that lies in pieces. That matrix has the
// rows of the runs, which are stride apart, and of each the columns of the strips, which are offsets. The strides and the
// offsets count bytes.
type stripsFunc func(
	sums *float32, sumStride int, x *float32, xStride, rows int, matrix *byte, stride int, strips *[maxStrips]int, runs []rowRun,
)

// decodeRoutines are those of paged attention, the slotted scan and sampling. In both kinds of product, each sum is one
// chain of multiply-adds in the order of the rows.
type decodeRoutines struct {
	// strips is how many strips multiplyStrips takes.
	strips         int
	multiplyStrips [dtypeCount]stripsFunc
	// addWeightedRows adds x[i] times row i of a matrix to sums. The rows are stride bytes apart.
	addWeightedRows [dtypeCount]func(sums, x []float32, matrix *byte, stride int)
	// advanceState sets a state [len(k), len(out)] to decay*state + kᵀv, and out to q times that.
	advanceState func(out []float32, state, v *float32, k []float32, q *float32, decay float32)
	// sumWeights adds up exp((x - shift) * scale) over the x that are not below floor. A NaN reaches the sum.
	sumWeights func(x []float32, floor, shift, scale float32) float32
	// boundDraws returns the greatest (x - shift) * scale + noiseBound(Hash(key, id)) of the x that are not below floor.
	// The ids count up from first.
	boundDraws func(x []float32, floor, shift, scale float32, key, first uint32) float32
}

func plainDecodeRoutines() decodeRoutines {
	r := decodeRoutines{strips: 1, advanceState: advanceStatePlain, sumWeights: sumWeightsPlain, boundDraws: boundDrawsPlain}
	for _, dtype := range floatTypes() {
		r.multiplyStrips[dtype], r.addWeightedRows[dtype] = plainMatrix(dtype).multiplyStrips, plainMatrix(dtype).addWeightedRows
	}
	return r
}

// plainMatrix has the plain routines for a matrix of one type.
type plainMatrix tensor.DType

func bytesAfter[T any](p *T, bytes int) *T { return (*T)(unsafe.Add(unsafe.Pointer(p), bytes)) }

func (m plainMatrix) multiplyStrips(
	sums *float32, sumStride int, x *float32, xStride, rows int, matrix *byte, stride int, strips *[maxStrips]int, runs []rowRun,
) {
	for row := range rows {
		sum, done := unsafe.Slice(bytesAfter(sums, row*sumStride), stripWidth), 0
		clear(sum)
		for _, run := range runs {
			factors := unsafe.Slice(bytesAfter(x, row*xStride+4*done), run.count)
			m.addWeightedRows(sum, factors, bytesAfter(matrix, run.offset+strips[0]), stride)
			done += run.count
		}
	}
}

func (m plainMatrix) addWeightedRows(sums, x []float32, matrix *byte, stride int) {
	dtype := tensor.DType(m)
	for i, factor := range x {
		row := Buf{dtype, unsafe.Slice(bytesAfter(matrix, i*stride), len(sums)*dtype.Size())}
		for j := range sums {
			sums[j] += factor * row.At(j)
		}
	}
}

func advanceStatePlain(out []float32, state, v *float32, k []float32, q *float32, decay float32) {
	rows, values, query := unsafe.Slice(state, len(k)*len(out)), unsafe.Slice(v, len(out)), unsafe.Slice(q, len(k))
	clear(out)
	for i, key := range k {
		row := rows[i*len(out):][:len(out)]
		for j, value := range values {
			row[j] = decay*row[j] + key*value
			out[j] += query[i] * row[j]
		}
	}
}

func sumWeightsPlain(x []float32, floor, shift, scale float32) (sum float32) {
	for _, logit := range x {
		if !(logit < floor) {
			sum += expNormal((logit - shift) * scale)
		}
	}
	return sum
}

func boundDrawsPlain(x []float32, floor, shift, scale float32, key, first uint32) float32 {
	bound := float32(math.Inf(-1))
	for i, logit := range x {
		if logit >= floor {
			bound = max(bound, (logit-shift)*scale+noiseBound(Hash(key, first+uint32(i))))
		}
	}
	return bound
}
