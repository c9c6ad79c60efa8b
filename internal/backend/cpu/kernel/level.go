package kernel

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/cpu"
)

// Level names an instruction set. Among those of one CPU, a greater one is faster.
type Level uint8

// The levels. Plain runs everywhere.
const (
	Plain Level = iota
	AVX2
	AVX512
	AVX512BF16 // AVX512, with products of bfloat16 matrices at twice the rate
	NEON
)

// LevelVariable is the environment variable that forces a level.
const LevelVariable = "SHOAL_KERNELS"

func levelNames() []string {
	return []string{Plain: "plain", AVX2: "avx2", AVX512: "avx512", AVX512BF16: "avx512bf16", NEON: "neon"}
}

// String returns the level's name in lower case.
func (l Level) String() string {
	if names := levelNames(); int(l) < len(names) {
		return names[l]
	}
	return fmt.Sprintf("Level(%d)", uint8(l))
}

// Levels returns the levels that this CPU can run, slowest first.
func Levels() []Level {
	levels := []Level{Plain}
	if runtime.GOARCH == "arm64" {
		return append(levels, NEON) // Go itself needs it there.
	}
	x86 := &cpu.X86
	// F16C has no flag here, but every CPU with these three has it.
	if runtime.GOARCH == "amd64" && x86.HasAVX2 && x86.HasFMA && x86.HasBMI2 {
		levels = append(levels, AVX2)
		if x86.HasAVX512F && x86.HasAVX512BW && x86.HasAVX512DQ && x86.HasAVX512VL {
			levels = append(levels, AVX512)
			if hasFastPairs() {
				levels = append(levels, AVX512BF16)
			}
		}
	}
	return levels
}

// Choice is the kernels that a process computes with.
type Choice struct {
	*Set
	// Warnings has a line for each faster level that failed its self-test.
	Warnings []string
}

// Chosen returns the fastest kernels that this CPU has, that LevelVariable allows and that pass their self-test.
// The first call settles the answer for the life of the process.
func Chosen() (Choice, error) { return chosen() }

var chosen = sync.OnceValues(func() (Choice, error) {
	return chooseLevel(os.Getenv(LevelVariable), Levels(), New)
})

func chooseLevel(setting string, levels []Level, build func(Level) *Set) (Choice, error) {
	levels, err := levelsUpTo(setting, levels)
	if err != nil {
		return Choice{}, err
	}
	var warnings []string
	for i := len(levels) - 1; i > 0; i-- {
		set := build(levels[i])
		fault := set.selfTest()
		if fault == nil {
			return Choice{set, warnings}, nil
		}
		warnings = append(warnings, fmt.Sprintf("the %v kernels failed their self-test (%v), so shoal falls back to "+
			"the slower %v; please report this with the CPU's model", levels[i], fault, levels[i-1]))
	}
	return Choice{build(Plain), warnings}, nil
}

// levelsUpTo returns the levels that a value of LevelVariable leaves.
func levelsUpTo(setting string, levels []Level) ([]Level, error) {
	if setting == "" {
		return levels, nil
	}
	var names []string
	for i, level := range levels {
		if setting == level.String() {
			return levels[:i+1], nil
		}
		names = append(names, level.String())
	}
	fault := "names no level of kernels"
	if slices.Contains(levelNames(), setting) {
		fault = "needs instructions that this CPU lacks"
	}
	return nil, fmt.Errorf("%s=%q %s; unset it, or use one of: %s", LevelVariable, setting, fault,
		strings.Join(names, ", "))
}
