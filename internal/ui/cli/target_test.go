package cli

import (
	"encoding/json/v2"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/train"
)

// llama8B is Llama-3-8B's shape, with some number of layers and with more fields.
const llama8B = `{"model_type": "llama", "vocab_size": 128256, "hidden_size": 4096, "intermediate_size": 14336,
	"num_hidden_layers": %d, "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 8192 %s}`

// A compiledPlan is a forecast, with the largest program that XLA compiled for it.
type compiledPlan struct {
	train.Forecast
	module string
	// events has a letter for some of the instructions of the step, in the order of the schedule:
	//
	//	m    a product         A B  cuDNN's attention and its gradient
	//	( )  a gather starts and ends, or G if nothing is between; < > and R are the same for a reduce-scatter
	//	w W  a loop whose turns are counted, and one that the host must wait for
	events string
}

// planFor plans packed rows of 4,096 tokens, in which one is a single document and the others have many.
func planFor(t *testing.T, layers int, fields, flags string) (p compiledPlan) {
	w := newWorkplace(t)
	var rows strings.Builder
	for _, length := range slices.Concat([]int{4096}, slices.Repeat([]int{900, 70, 310, 45}, 30)) {
		fmt.Fprintf(&rows, `{"input_ids": [%s1], "labels": [%[1]s1]}`+"\n", strings.Repeat("1,", length-1))
	}
	for name, text := range map[string]string{
		"config.json": fmt.Sprintf(llama8B, layers, fields), "rows.jsonl": rows.String(),
		"run.yml": "{base_model: ., datasets: [{path: rows.jsonl}], sequence_len: 4096, sample_packing: true, " +
			"micro_batch_size: 1, learning_rate: 1e-4, bf16: true}",
	} {
		if err := os.WriteFile(filepath.Join(w.dir, name), []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	output, err := w.shoal(t, "XLA_FLAGS=--xla_dump_to=dump", "plan run.yml --json "+flags)
	if strings.Contains(output, "cannot be used") {
		tooltest.Missing(t, output)
	}
	if at := strings.Index(output, "{\n"); err != nil || at < 0 || json.Unmarshal([]byte(output[at:]), &p.Forecast) != nil {
		t.Fatal(err, output)
	}
	if xlaLog := regexp.MustCompile(`(?m)^[EW]\d{4} `); xlaLog.MatchString(output) || strings.Contains(output, "know the flag") {
		t.Error(output)
	}
	paths, _ := filepath.Glob(filepath.Join(w.dir, "dump", "*gpu_after_optimizations.txt")) // the pattern is valid
	for _, path := range paths {
		if text, _ := os.ReadFile(path); len(text) > len(p.module) { // one that cannot be read leaves no events
			p.module = string(text)
		}
	}
	p.events = eventsOf(p.module)
	t.Logf("%.1f GiB: %s", float64(p.PeakBytes)/(1<<30), p.events)
	return p
}

func eventsOf(module string) string {
	kinds := [][2]string{
		{`__cublas`, "m"}, {`fmhaSoftmaxBackward"`, "B"}, {`fmhaSoftmax"`, "A"},
		{`^ *%all-gather-start`, "("}, {`^ *%all-gather-done`, ")"}, {` all-gather\(`, "G"},
		{`^ *%reduce-scatter-start`, "<"}, {`^ *%reduce-scatter-done`, ">"}, {` reduce-scatter\(`, "R"},
		{` while\(.*known_trip_count`, "w"}, {` (while|conditional)\(`, "W"},
	}
	var patterns []*regexp.Regexp
	for _, kind := range kinds {
		patterns = append(patterns, regexp.MustCompile(kind[0]))
	}
	_, entry, _ := strings.Cut(module, "\nENTRY")
	var events strings.Builder
	for line := range strings.Lines(entry) {
		if i := slices.IndexFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(line) }); i >= 0 {
			events.WriteString(kinds[i][1])
		}
	}
	return events.String()
}

func (p compiledPlan) wantNoWaits(t *testing.T) {
	t.Helper()
	if loops := strings.Count(p.module, " while("); loops == 0 || loops != strings.Count(p.module, "known_trip_count") ||
		strings.Contains(p.module, " conditional(") {
		t.Errorf("the host waits for a loop or a branch: %s", p.events)
	}
}

func TestEightH100sShardLlama8BAndOverlapItsCollectives(t *testing.T) {
	t.Parallel()
	const layers = 32
	p := planFor(t, layers, "", "--target h100 --ranks 8 --fsdp full_shard --gradient-checkpointing")
	p.wantNoWaits(t)
	if p.PeakBytes > 22<<30 || p.PeakBytes < 15<<30 || !strings.Contains(p.Attention, "cuDNN's fused") {
		t.Errorf("the peak is %d, and attention is %s", p.PeakBytes, p.Attention)
	}
	forward, backward, _ := strings.Cut(p.events, "w") // the loss is the only loop
	count := func(events, pattern string) int { return len(regexp.MustCompile(pattern).FindAllString(events, -1)) }
	// The first two layers' weights are gathered at the start, and each later one's around the layer before it. Going back,
	// each layer has the gradients of the one before summed around it, or those of the head.
	gathers, regathers := count(forward, `\(m*A+m+\)`), count(backward, `\([m<A]*B+[m>]*\)`)
	sums := count(backward, `<[m(A]*B+[m)]*>`)
	anyIsExposed := strings.ContainsAny(p.events[:strings.LastIndex(p.events, "B")], "GR")
	hidesHead := count(forward, `\([mA]*mmm\)\($`) == 1
	if gathers < layers-2 || regathers < layers-1 || sums < layers || anyIsExposed || !hidesHead {
		t.Errorf("%d and %d gathers and %d sums overlap a layer: %s", gathers, regathers, sums, p.events)
	}
	own := slices.IndexFunc(p.Layouts, func(c train.LayoutChoice) bool { return c.Layout == p.Layout && c.GradientCheckpointing })
	isTooLarge := func(c train.LayoutChoice) bool { return c.PeakBytes > p.DeviceBytes || c.Layout.Replicate == 8 }
	if own < 0 || p.Layouts[own].PeakBytes != p.PeakBytes || len(p.Layouts) < 10 || slices.ContainsFunc(p.Layouts, isTooLarge) {
		t.Errorf("the layouts that fit in %d bytes are %+v", p.DeviceBytes, p.Layouts)
	}
}

func TestAnEstimatedLayoutIsNearXLAsFigure(t *testing.T) {
	t.Parallel()
	const flags = "--target rtx4090 --adapter lora --lora-target-linear"
	kept, redone := planFor(t, 3, "", flags), planFor(t, 3, "", flags+" --gradient-checkpointing")
	i := slices.IndexFunc(kept.Layouts, func(c train.LayoutChoice) bool { return c.GradientCheckpointing })
	if i < 0 || !(math.Abs(float64(kept.Layouts[i].PeakBytes)/float64(redone.PeakBytes)-1) <= 0.1) || redone.PeakBytes >= kept.PeakBytes {
		t.Errorf("the estimates are %+v, and XLA gives %d", kept.Layouts, redone.PeakBytes)
	}
	kept.wantNoWaits(t)
	if !strings.Contains(kept.events, "B") || strings.Contains(kept.module, "HIGHEST") {
		t.Errorf("LoRA takes float32 products, or packed rows lack cuDNN: %s", kept.events)
	}
}

func TestBlockedAttentionNeverMakesTheHostWait(t *testing.T) {
	t.Parallel()
	// The run is too large for that share of the card, which XLA itself must not remark on.
	p := planFor(t, 1, `, "attention_dropout": 0.1`, "--target a100 --gradient-accumulation-steps 2 --gpu-memory-fraction 0.1")
	p.wantNoWaits(t)
	if strings.Count(p.events, "w") != 3 || !strings.HasPrefix(p.Attention, "blocked, since") {
		t.Errorf("attention is %s: %s", p.Attention, p.events)
	}
	// The micro-step is given its weights rounded.
	_, parameters, _ := strings.Cut(p.module, "entry_computation_layout={")
	parameters, _, _ = strings.Cut(parameters, "->")
	if strings.Count(parameters, "bf16[14336,4096]") != 2 {
		t.Errorf("the micro-step takes %s", parameters)
	}
}
