package kernel

import (
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/tensor"
)

// Best returns the fastest kernels that this CPU can run.
func Best() *Set { return New(slices.Max(Levels())) }

func TestTheSettingChoosesEachLevel(t *testing.T) {
	settings := map[string]Level{"": Best().Level()}
	for _, level := range Levels() {
		settings[level.String()] = level
	}
	for setting, want := range settings {
		got, err := chooseLevel(setting, Levels(), New)
		if err != nil || got.Level() != want || len(got.Warnings) > 0 {
			t.Errorf("%q: error %v and warnings %q, want %v and neither", setting, err, got.Warnings, want)
		}
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	for setting, fault := range map[string]string{
		"sse":    "names no level of kernels",
		"avx512": "needs instructions that this CPU lacks",
		"neon":   "needs instructions that this CPU lacks",
	} {
		want := `SHOAL_KERNELS="` + setting + `" ` + fault + "; unset it, or use one of: plain, avx2"
		if _, err := chooseLevel(setting, []Level{Plain, AVX2}, New); err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// pretended returns a way to build levels that any CPU can run, of which some have a fault.
func pretended(spoil func(*Set), faulty ...Level) func(Level) *Set {
	return func(level Level) *Set {
		s := Best()
		s.level = level
		if slices.Contains(faulty, level) {
			spoil(s)
		}
		return s
	}
}

func TestAWrongRoutineMakesTheLevelFallBack(t *testing.T) {
	for _, c := range []struct {
		family string
		spoil  func(s *Set)
	}{
		{"vector routines", func(s *Set) { s.vectorOps[OpGelu] = s.vectorOps[OpGeluTanh] }},
		{"vector routines", func(s *Set) { s.vectorOps[OpRoundFloat16] = s.toLanes[tensor.Float32] }},
		{"norms", func(s *Set) { s.normalize = func(_, _, _, _ *float32, _ int, _, _ float32) {} }},
		{"RoPE", func(s *Set) {
			s.rotateHeads = func(y, x, cos, sin *float32, heads, pairs int, sign float32) {
				rotateHeadsPlain(y, x, cos, sin, heads, pairs, -sign)
			}
		}},
		{"loss", func(s *Set) {
			s.scaleLogits = func(x *float32, n int, factor float32) { scaleLogitsPlain(x, n-1, factor) }
		}},
		{"quantization", func(s *Set) { s.decodeBlocks[tensor.E4M3] = func([]float32, []byte, []float32) {} }},
		{"matrix products", func(s *Set) {
			multiply := s.gemm.multiply
			s.gemm.multiply = func(p product) { p.k--; multiply(p) }
		}},
		{"matrix products", func(s *Set) { s.pack.transposed[formatRoundedBF16] = s.pack.transposed[formatF32] }},
		{"matrix products", func(s *Set) {
			s.pack.expanding.nibbles.straight[0] = func([]float32, int, codeBlock) {}
		}},
		{"matrix products", func(s *Set) {
			s.pairs.multiply = func(product, int) {}
			nothing := func([]float32, int, []byte, int, int, int) {}
			s.pairs.exact = pairPackers{nothing, nothing, nothing, nothing}
			s.pairs.rounding = s.pairs.exact
			s.row.fetch = nil // a level without pairs has none for few rows either
		}},
		{"attention", func(s *Set) { s.attend.dropScores = func([]float32, []int32, uint32, float32, float32, int, int) {} }},
		{"decoding", func(s *Set) { s.sumWeights = func([]float32, float32, float32, float32) float32 { return 1 } }},
	} {
		got, err := chooseLevel("", []Level{Plain, AVX2, AVX512}, pretended(c.spoil, AVX512))
		if err != nil || got.Level() != AVX2 || len(got.Warnings) != 1 {
			t.Fatalf("%s: error %v and warnings %q, want AVX2 and one warning", c.family, err, got.Warnings)
		}
		for _, words := range []string{"the avx512 kernels failed their self-test (" + c.family, "the slower avx2"} {
			if !strings.Contains(got.Warnings[0], words) {
				t.Errorf("%q lacks %q", got.Warnings[0], words)
			}
		}
	}
}

func TestEveryFaultyLevelIsPassedOver(t *testing.T) {
	build := pretended(func(s *Set) { s.vectorOps[OpAdd] = s.vectorOps[OpSub] }, AVX2, AVX512)
	for setting, warnings := range map[string]int{"": 2, "avx2": 1, "plain": 0} {
		got, err := chooseLevel(setting, []Level{Plain, AVX2, AVX512}, build)
		if err != nil || got.Level() != Plain || len(got.Warnings) != warnings {
			t.Errorf("%q: error %v and warnings %q, want Plain and %d warnings", setting, err, got.Warnings, warnings)
		}
	}
}

func BenchmarkSelfTest(b *testing.B) {
	for b.Loop() {
		if err := Best().selfTest(); err != nil {
			b.Fatal(err)
		}
	}
}
