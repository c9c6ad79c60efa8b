package kernel

import (
	"cmp"
	"unsafe"

	"github.com/shoal/shoal/tensor"
)

// Tempered adds to a Loss the statistics of its logits divided by a temperature, and their part of the gradient.
// The Loss's Stats says whether they are written.
type Tempered struct {
	Temperature float32
	// Classes is how many of the first logits the softmaxes cover.
	Classes               int
	LogSumExp, DLogSumExp []float32 // [Rows]

	K             int
	IDs           []int32   // [Rows, K]; one outside [0, Vocab) picks nothing
	Picks, DPicks []float32 // [Rows, K]; the logits that IDs name, or 0

	Teacher *Teacher // optional
}

// Teacher is a second set of logits for the same rows and classes, which is tempered too.
type Teacher struct {
	Width   int
	SoftCap float32
	X       Buf     // [Rows, Width]
	Weight  Operand // as that of LossArgs

	LogSumExp []float32 // [Rows]
	// Gap is the teacher's expectation of its own logit less the student's.
	Gap, DGap []float32 // [Rows]
}

func (a *LossArgs) hasTeacher() bool { return a.Tempered != nil && a.Tempered.Teacher != nil }

// teacherProduct returns the product that gives a chunk of the teacher's logits, without its output.
func (a *LossArgs) teacherProduct(first, rows int) MatMulArgs {
	t := a.Tempered.Teacher
	x, weight := Operand{Buf: t.X.From(first * t.Width), Stride: t.Width}, t.Weight
	weight.Stride, weight.Transposed = cmp.Or(weight.Stride, t.Width), true
	return MatMulArgs{M: rows, N: a.Vocab, K: t.Width, A: x, B: weight, OutStride: paddedStride(a.Vocab)}
}

// tempering is the work on the rows of one chunk of a Loss that is Tempered.
type tempering struct {
	*Tempered
	set           *Set
	loss          *LossArgs
	teacherLogits scratchRows
	teacherCap    *softCap
	first         int // the chunk's first row
}

// newTempering returns nil for a Loss that is not Tempered.
func (s *Set) newTempering(args *LossArgs, teacherLogits scratchRows, first int) *tempering {
	if args.Tempered == nil {
		return nil
	}
	t := &tempering{Tempered: args.Tempered, set: s, loss: args, teacherLogits: teacherLogits, first: first}
	if t.Teacher != nil {
		t.teacherCap = s.newSoftCap(t.Teacher.SoftCap)
	}
	return t
}

// softmaxRow is Set.softmaxRow with the tempered terms. It overwrites two spare rows.
func (t *tempering) softmaxRow(row int, logits, student, spare []float32) {
	cooling := 1 / t.Temperature
	student = student[:t.Classes]
	copy(student, logits)
	t.scale(student, cooling)
	if t.loss.Stats {
		t.pick(row, logits, cooling)
	}
	var teacher []float32
	var teacherTotal float64
	if t.Teacher != nil {
		teacher = t.teacherLogits.row(row - t.first)[:t.Classes]
		teacherTotal = t.weighTeacher(row, teacher, student, spare[:t.Classes])
	}
	total := t.set.weighRow(student, &t.LogSumExp[row], t.loss.Stats)
	t.set.softmaxRow(t.loss, row, logits)
	if !t.loss.WantDX && !t.loss.WantDWeight {
		return
	}
	if t.Teacher != nil {
		// These two cancel as the student learns, so they are joined before they meet the cross-entropy's term.
		t.scale(teacher, float32(-float64(t.Teacher.DGap[row]*cooling)/teacherTotal))
	}
	t.scale(student, float32(float64(t.DLogSumExp[row]*cooling)/total))
	t.apply(OpAdd, student, student, teacher)
	t.apply(OpAdd, logits, logits, student)
	for at := row * t.K; at < (row+1)*t.K; at++ {
		if id := int(t.IDs[at]); id >= 0 && id < len(logits) {
			logits[id] += float32(t.DPicks[at] * cooling)
		}
	}
}

func (t *tempering) pick(row int, logits []float32, cooling float32) {
	for at := row * t.K; at < (row+1)*t.K; at++ {
		t.Picks[at] = 0
		if id := int(t.IDs[at]); id >= 0 && id < len(logits) {
			t.Picks[at] = logits[id] * cooling
		}
	}
}

// weighTeacher is weighRow for the teacher's raw logits. With Stats it also finds their gap from the student's.
func (t *tempering) weighTeacher(row int, teacher, student, gaps []float32) (total float64) {
	if t.teacherCap != nil {
		t.teacherCap.apply(teacher, nil)
	}
	t.scale(teacher, 1/t.Temperature)
	if !t.loss.Stats {
		return t.set.weighRow(teacher, &t.Teacher.LogSumExp[row], false)
	}
	t.apply(OpSub, gaps, teacher, student)
	total = t.set.weighRow(teacher, &t.Teacher.LogSumExp[row], true)
	t.apply(OpMul, gaps, gaps, teacher)
	t.Teacher.Gap[row] = 0
	if len(gaps) > 0 {
		t.Teacher.Gap[row] = float32(t.set.Sum(Buf{DType: tensor.Float32, Data: view[byte](gaps)}) / total)
	}
	return total
}

func (t *tempering) scale(x []float32, factor float32) {
	t.set.scaleLogits(unsafe.SliceData(x), len(x), factor)
}

// apply runs an op over the length of b, which may be empty.
func (t *tempering) apply(op VectorOp, dst, a, b []float32) {
	if len(b) > 0 {
		t.set.vectorOps[op].apply(firstByte(dst[:len(b)]), firstByte(a[:len(b)]), firstByte(b), len(b))
	}
}
