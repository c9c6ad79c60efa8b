package xla

import (
	"encoding/json/v2"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/tensor"
)

// A kernelCall is causal attention, or its gradient, in the terms of cuDNN. It gives the output and the statistics, or else
// the gradients of q, k and v. What they hold outside the documents is garbage.
type kernelCall struct {
	q, k, v hlo.Value // [rows length heads size]
	perRow  int       // documents
	// With one document in a row, lengths is [rows] and there are no offsets. With more, they are [rows perRow] and
	// [rows perRow+1], but are read as flat lists whose documents may lie anywhere. Offsets count elements, so those of q and
	// of k differ where heads are grouped.
	lengths, qOffsets, kvOffsets hlo.Value
	scale                        float32
	window                       int
	compact                      bool // as in fusion

	statistics, dOut, out hlo.Value // for the gradient
}

const cudnnTarget = "__cudnn$fmhaSoftmax"

func (c kernelCall) isGradient() bool { return c.dOut.Exists() }

func callCuDNN(m *hlo.Module, c kernelCall) []hlo.Value { return c.write(m, 0) }

// measureCuDNN is for a target. Without a GPU, cuDNN cannot be asked for the size of its workspace.
func measureCuDNN(m *hlo.Module, c kernelCall) []hlo.Value { return c.write(m, c.workspace()) }

// workspace returns the most that cuDNN takes. The gradient keeps float32 sums for q, k and v, for each head of q.
func (c kernelCall) workspace() int {
	const perSlot, fixed = 4 << 10, 8 << 20
	rows, length, heads, size := c.q.Dims[0], c.q.Dims[1], c.q.Dims[2], c.q.Dims[3]
	bytes, slots := fixed+rows*c.perRow*perSlot, rows*c.perRow
	if !c.isGradient() {
		return bytes
	}
	if !c.compact {
		rows = slots
	}
	return bytes + 4*heads*length*(slots+3*rows*size)
}

// headsFirst swaps the second and third of four dimensions.
var headsFirst = []int{0, 2, 1, 3}

// write adds the custom call. XLA replaces the size of the workspace with cuDNN's.
func (c kernelCall) write(m *hlo.Module, workspace int) []hlo.Value {
	call := hlo.CustomCall{Target: cudnnTarget, Config: c.config(), Operands: []hlo.Value{c.q, c.k, c.v}}
	result := func(t hlo.Type, layout hlo.Layout) {
		call.Results, call.Layouts = append(call.Results, t), append(call.Layouts, layout)
	}
	// Results have their heads first, but lie in memory as the operands do, so transposing them moves nothing.
	like := func(x hlo.Value) {
		result(hlo.Type{Element: x.Element, Dims: []int{x.Dims[0], x.Dims[2], x.Dims[1], x.Dims[3]}}, hlo.Layout{3, 1, 2, 0})
	}
	like(c.q)
	if c.isGradient() {
		call.Target += "Backward"
		call.Operands = append(call.Operands, c.statistics, c.dOut, c.out)
		like(c.k)
		like(c.v)
	} else {
		result(hlo.Type{Element: hlo.F32, Dims: []int{c.q.Dims[0] * c.perRow, c.q.Dims[2], c.q.Dims[1]}}, hlo.RowMajor(3))
	}
	result(hlo.Type{Element: hlo.U8, Dims: []int{workspace}}, hlo.RowMajor(1))
	call.Operands = append(call.Operands, c.lengths, c.lengths)
	if c.perRow > 1 {
		call.Operands = append(call.Operands, c.qOffsets, c.kvOffsets)
	}
	results := m.Call(call)
	for i, r := range results {
		if len(r.Dims) == len(headsFirst) {
			results[i] = r.Transpose(headsFirst...)
		}
	}
	return results[:len(results)-1]
}

// config returns XLA's GpuBackendConfig, as JSON.
func (c kernelCall) config() []byte {
	type object = map[string]any
	// Each product contracts one dimension of each side. The right side is always an operand, and the left may be the
	// scores [rows heads queries keys].
	product := func(left, right int, leftBatch ...int) object {
		return object{
			"lhs_contracting_dimensions": []int{left}, "rhs_contracting_dimensions": []int{right},
			"lhs_batch_dimensions": leftBatch, "rhs_batch_dimensions": []int{0, 2},
		}
	}
	products := object{"bmm1": product(3, 3, 0, 2), "bmm2": product(3, 1, 0, 1)}
	if c.isGradient() {
		products = object{
			"bmm1_grad_gemm1": product(2, 1, 0, 1), "bmm1_grad_gemm2": product(3, 1, 0, 1),
			"bmm2_grad_gemm1": product(2, 1, 0, 1), "bmm2_grad_gemm2": product(3, 3, 0, 2),
		}
	}
	scores := tensor.Shape{c.q.Dims[0], c.q.Dims[2], c.q.Dims[1], c.q.Dims[1]}
	config := object{
		"is_flash_attention":    true,
		"fmha_scale":            float64(c.scale),
		"mask_type":             "PADDING_CAUSAL",
		"max_seg_per_batch":     c.perRow,
		"sliding_window_length": c.window,
		"algorithm": object{ // as JAX has it, whose calls are the ones that XLA is tested with
			"math_type": "TENSOR_OP_MATH", "is_cudnn_frontend": true, "tuning_knobs": object{"17": 1, "24": 0},
		},
		"intermediate_tensor_shape": object{
			"element_type":         strings.ToUpper(string(c.q.Element)),
			"dimensions":           scores,
			"layout":               object{"minor_to_major": hlo.RowMajor(len(scores))},
			"is_dynamic_dimension": slices.Repeat([]bool{false}, len(scores)),
		},
	}
	for name, numbers := range products {
		config[name+"_dot_dimension_numbers"] = numbers
	}
	// The cache needs the same bytes each time. This fails only for a scale that is not finite.
	text, _ := json.Marshal(object{"cudnn_fmha_backend_config": config}, json.Deterministic(true))
	return text
}
