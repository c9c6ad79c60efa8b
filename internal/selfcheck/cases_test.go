package selfcheck

import (
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/internal/selfcheck/opcases"
	"github.com/shoal/shoal/tensor"
)

// sampled has one or more of each kind of case, but for those that the engine's tests run.
const sampled = "stored-formats|cached|accumulation-bf16|" +
	"bad-indices|attention/bfloat16/64-gqa|qlora|pure-bf16-8bit|resume|generate/bf16|" +
	"collectives/2x2|zero1|zero2|zero3-frozen|fsdp"

// All the cases take minutes to compile, so only a run that insists on its tools, as CI's does, gets them all.
func TestDeviceHoldsTheCases(t *testing.T) {
	pattern := sampled
	if os.Getenv("SHOAL_TEST_REQUIRE_TOOLS") == "1" {
		pattern = ""
	}
	if tooltest.Device() == "xla:cpu" {
		// Half of the time goes to LLVM's optimizer, which the engine's tests leave on for the same ops.
		t.Setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")
	}
	ownFolder(t, "TMPDIR", "TMP")
	ownFolder(t, "XDG_CACHE_HOME")
	// The engine's tests run these same cases.
	chosen := slices.DeleteFunc(mustChoose(t, Cases(), pattern), func(c Case) bool {
		return strings.HasPrefix(c.Name, "ops/") && !strings.HasPrefix(c.Name, "ops/float32/")
	})
	var out strings.Builder
	switch err := Run(t.Context(), &out, chosen, optionsFor("real", 5*time.Minute)); {
	case err != nil && strings.Contains(err.Error(), "cannot be used"): // only the child may open a GPU
		tooltest.Missing(t, err.Error())
	case err != nil:
		t.Error(err)
	case tooltest.Device() == "xla:cpu":
		wantMatches(t, out.String(), " 0 skipped")
	}
	t.Log("\n", &out)
}

func TestEachNameChoosesItsCase(t *testing.T) {
	cases := Cases()
	for _, whole := range cases {
		for _, c := range append([]Case{whole}, whole.Parts...) {
			if chosen := mustChoose(t, cases, "^"+c.Name+"$"); len(chosen) != 1 || strings.Contains(c.Name, " ") {
				t.Errorf("%q chooses %d cases", c.Name, len(chosen))
			}
			if c.Needs.Devices > MostDevices {
				t.Errorf("%s needs %d devices, and so could never run", c.Name, c.Needs.Devices)
			}
		}
	}
}

func newTrial(t *testing.T) *Trial { return &Trial{ctx: t.Context(), dir: t.TempDir()} }

func TestComparisons(t *testing.T) {
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	x := func(values ...float32) engine.Tensors {
		return engine.Tensors{"x": tensor.FromFloat32s(values, len(values))}
	}
	for name, c := range map[string]struct {
		got, want engine.Tensors
		compare   comparison
		holds     bool
	}{
		"scaled by the largest":  {x(100, 0.5), x(100, 0), within(0.01), true},
		"beyond the limit":       {x(100, 2), x(100, 0), within(0.01), false},
		"not scaled":             {x(100, 0.5), x(100, 0), withinAbsolute(0.01), false},
		"equal infinities":       {x(inf), x(inf), within(0), true},
		"infinity is no scale":   {x(inf, 5), x(inf, 1), within(0.01), false},
		"finite for infinite":    {x(1), x(inf), within(0.01), false},
		"a NaN before the worst": {x(nan, 1.001), x(1, 1), within(0.01), false},
		"NaNs on both sides":     {x(nan), x(nan), within(0.01), false},
		"the same NaN's bits":    {x(nan), x(nan), sameBits, false},
		"the same bits":          {x(1, inf), x(1, inf), sameBits, true},
		"the sign of zero":       {x(float32(math.Copysign(0, -1))), x(0), sameBits, false},
		"another shape":          {x(1, 1), x(1), within(1), false},
		"another type":           {engine.Tensors{"x": opcases.Ints(1)}, x(1), within(1), false},
		"a missing tensor":       {nil, x(1), within(1), false},
		"no tensors":             {nil, nil, within(1), false},
	} {
		trial := newTrial(t)
		trial.tensors("", c.got, c.want, c.compare)
		if trial.result.Failed() == c.holds {
			t.Errorf("%s: %+v", name, trial.result)
		}
	}
}

// The limits for bfloat16 are wide, so the inputs must make a small mistake large.
func TestAttentionNoticesAWindowThatIsOffByOne(t *testing.T) {
	outputs := func(window int) engine.Tensors {
		test := attentionTest{heads: 2, kvHeads: 1, size: 64, window: window}.graphTest(tensor.BFloat16)
		all, err := test.outputs(t.Context(), engine.Options{})
		if err != nil {
			t.Fatal(err)
		}
		return all[0][0]
	}
	trial := newTrial(t)
	trial.tensors("", outputs(101), outputs(100), within(opcases.Tolerances[tensor.BFloat16]))
	wantMatches(t, strings.Join(trial.result.Faults, "\n"), "^out", "^dq", "^dk", "^dv")
}

// Here the CPU stands in for a device whose updates are too small. The logs' learning rates would give that away, so
// those faults are not counted.
func TestTrainingNoticesAWrongUpdate(t *testing.T) {
	for _, c := range []struct {
		way   way
		fault string
	}{
		{way{model: llama, settings: lora}, "^saved: "},
		{wide(bf16, 1, roundedToBF16), "^the loss of"},
		{wide(pureBF16.with(eightBit), 1, roundedToBF16), "^the loss of"},
	} {
		trial := newTrial(t)
		err := c.way.compare(trial, func(r *run) error {
			r.settings["learning_rate"] = r.settings["learning_rate"].(float64) * 0.7
			return r.train(onCPU, 0)
		})
		if err != nil {
			t.Fatal(err)
		}
		wantMatches(t, strings.Join(trial.result.Faults, "\n"), c.fault)
	}
}
