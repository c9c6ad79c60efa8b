// Package kernel holds the numeric routines of the CPU back end. Each exists as plain Go
// and as assembly for every vector instruction set; a Set is one level's choice of them.
//
// A parallel kernel X takes a pool, scratch memory and its arguments. XScratch returns the
// bytes of scratch it needs; it looks only at sizes, types and flags, and its answer also
// covers any smaller sizes. Scratch must be 64-byte aligned and may hold anything.
// Threads split outputs and never a sum, so results keep their bits at any thread count.
// Like a slice expression, a kernel panics when a buffer is too short.
package kernel

//go:generate go run -C asmgen .

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/base/arith"
)

// Set is the kernels of one level. It never changes, so goroutines may share it.
type Set struct {
	level  Level
	gemm   gemmRoutines
	pack   packRoutines
	pairs  pairRoutines
	attend attentionRoutines
	row    rowRoutines
	vectorRoutines
	normRoutines
	ropeRoutines
	lossRoutines
	quantizeRoutines
	decodeRoutines
}

// New returns the kernels of a level, which must be one of Levels.
func New(level Level) *Set {
	if !slices.Contains(Levels(), level) {
		panic(fmt.Sprintf("kernel: this CPU cannot run %v", level))
	}
	s := &Set{
		level:          level,
		gemm:           gemmRoutines{geometry: level.geometry(), multiply: multiplyPlain},
		pack:           plainPackRoutines(),
		attend:         attentionRoutines{scaleColumnsPlain, dotColumnsPlain, softmaxStepPlain, softmaxGradPlain, dropScoresPlain},
		vectorRoutines: plainVector(),
		normRoutines:   normRoutines{normalizePlain, normSumsPlain, normInputGradPlain},
		ropeRoutines:   ropeRoutines{rotateHeadsPlain, rotateNeighboursPlain},
		lossRoutines:   lossRoutines{largestLogitPlain, expLogitsPlain, scaleLogitsPlain},
		decodeRoutines: plainDecodeRoutines(),
	}
	if level != Plain {
		s.useAssembly()
	}
	return s
}

// Level returns the instruction set in use.
func (s *Set) Level() Level { return s.level }

// Hash derives a random word from a key and a counter.
func Hash(key, counter uint32) uint32 { return mix(key ^ mix(counter+0x9e3779b9)) }

// Uniform maps a random word to [0, 1).
func Uniform(hash uint32) float32 { return float32(hash>>8) * 0x1p-24 }

func mix(x uint32) uint32 {
	x = (x ^ x>>16) * 0x7feb352d
	x = (x ^ x>>15) * 0x846ca68b
	return x ^ x>>16
}

func roundUp(n, unit int) int { return arith.CeilDiv(n, unit) * unit }
