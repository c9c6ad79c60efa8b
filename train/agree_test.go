package train

import (
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/cluster/mpitest"
)

func TestAFallBackOnAnyRankIsReported(t *testing.T) {
	fellBack := kernelReport{kernel.AVX2, []string{"it failed"}}
	for _, c := range []struct {
		reports          []kernelReport
		warning, refusal string
	}{
		{[]kernelReport{fellBack}, "it failed", ""},
		{[]kernelReport{{Level: kernel.AVX2}, fellBack}, "on rank 1, it failed", ""},
		{
			[]kernelReport{{Level: kernel.AVX512}, {Level: kernel.AVX512}, fellBack}, "on rank 2, it failed",
			"the ranks differ in their kernels: rank 0 has avx512, but rank 2 has avx2; set SHOAL_KERNELS=avx2 on every rank",
		},
	} {
		warnings, refusal := []string{}, ""
		if err := compareKernels(c.reports, func(message string) { warnings = append(warnings, message) }); err != nil {
			refusal = err.Error()
		}
		if !slices.Equal(warnings, []string{c.warning}) || refusal != c.refusal {
			t.Errorf("got %q and %q, want %q and %q", warnings, refusal, c.warning, c.refusal)
		}
	}
}

func TestRanksWithOtherKernelsAreRefused(t *testing.T) {
	if must(kernel.Chosen()).Level() == kernel.Plain {
		t.Skip("there is only one level")
	}
	for setting, words := range map[string]string{
		"plain": "rank 1 has plain; set SHOAL_KERNELS=plain on every rank", "mmx": "names no level",
	} {
		rank := rankProgram(t, settings{"output_dir": t.TempDir()})
		program := slices.Concat(rank, []string{":", "-n", "1", "-env", kernel.LevelVariable, setting}, rank)
		output, err := execute(t, mpitest.MPICH.Command(t, 1, program...))
		if err == nil || strings.Count(output, "error:") != 1 {
			t.Fatalf("%v; want one error:\n%s", err, output)
		}
		wantWords(t, output, words)
	}
}
