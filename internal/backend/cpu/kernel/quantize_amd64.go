package kernel

import "github.com/shoal/shoal/tensor"

// newQuantizeRoutines leaves NF4 and Int8 plain: weights are converted once, and moments at every step.
func newQuantizeRoutines(level Level) (r quantizeRoutines) {
	r.encodeBlocks[tensor.E4M3] = atLevel[blocksFunc](level, nil, encodeE4M3AVX2, encodeE4M3AVX512)
	r.decodeBlocks[tensor.E4M3] = atLevel[blocksFunc](level, nil, decodeE4M3AVX2, decodeE4M3AVX512)
	r.encodeBlocks[tensor.UE5M3] = atLevel[blocksFunc](level, nil, encodeUE5M3AVX2, encodeUE5M3AVX512)
	r.decodeBlocks[tensor.UE5M3] = atLevel[blocksFunc](level, nil, decodeUE5M3AVX2, decodeUE5M3AVX512)
	return r
}
