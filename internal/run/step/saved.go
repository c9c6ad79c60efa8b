package step

import (
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/format/quant"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// Slots lists the names of the kinds of optimizer state that are in use.
func (s *State) Slots() (names []string) {
	for i := range s.trained {
		for _, slot := range s.optimizer.SlotsOf(i) {
			names = append(names, slot.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Saved says where each variable that a checkpoint holds belongs in it.
func (s *State) Saved(weightsOnly bool) (variables []checkpoint.Variable) {
	for i, t := range s.trained {
		variables = append(variables, t.saved(t.Variable, checkpoint.WeightName(t.param.Name())))
		if weightsOnly {
			continue
		}
		for _, slot := range s.optimizer.SlotsOf(i) {
			saved := t.saved(slot.Variable, checkpoint.StateName(slot.Name, t.param.Name()))
			if slot.Scales {
				first, all := t.blocks()
				saved.Offset, saved.Whole[1] = []int{first}, all
			}
			variables = append(variables, saved)
		}
	}
	if weightsOnly {
		return variables
	}
	return append(variables,
		checkpoint.Variable{Variable: s.optimizer.Steps(), Tensor: checkpoint.StepsName, Rows: []graph.Range{{End: 1}}})
}

// SavedBytes is about how much a checkpoint takes.
func (s *State) SavedBytes(weightsOnly bool) (total int64) {
	for _, v := range s.Saved(weightsOnly) {
		total += int64(v.Shape().Len()) * int64(v.DType().Size())
	}
	return total
}

// saved places a variable that has the piece's rows and columns in the tensor of that name.
func (t trainedPiece) saved(v *graph.Variable, name string) checkpoint.Variable {
	return checkpoint.Variable{Variable: v, Tensor: name, Whole: t.param.Shape(), Rows: t.Rows, Offset: t.Offset[1:]}
}

// blocks returns the piece's first block of columns, and the number in a whole row. Where pieces lie side by side, each
// starts a block of its own.
func (t trainedPiece) blocks() (first, all int) {
	for _, other := range t.param.Pieces() {
		if other.Trains && other.Rows[0] == t.Rows[0] {
			blocks := quant.Blocks(other.Variable.Shape()[1])
			all += blocks
			if other.Offset[1] < t.Offset[1] {
				first += blocks
			}
		}
	}
	return first, all
}
