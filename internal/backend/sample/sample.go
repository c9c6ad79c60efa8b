// Package sample makes the inputs with which back ends are checked.
package sample

import (
	"math/rand/v2"

	"github.com/shoal/shoal/tensor"
)

// Random returns float32s from the standard normal distribution.
func Random(rng *rand.Rand, shape ...int) *tensor.Tensor {
	t := tensor.New(tensor.Float32, shape...)
	for i := range t.Float32s() {
		t.Float32s()[i] = float32(rng.NormFloat64())
	}
	return t
}

// Positions returns each token's index in its document, for documents of those lengths.
func Positions(documents ...int) (positions []int32) {
	for _, length := range documents {
		for position := range int32(length) {
			positions = append(positions, position)
		}
	}
	return positions
}
