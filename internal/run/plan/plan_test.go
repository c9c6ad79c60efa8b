package plan

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/tensor"
)

// planOn plans a model of 34M parameters, with a row of four tokens for each of that many ranks, on a pretended device.
func planOn(t *testing.T, ranks int, d Device, more string) (*Plan, string, error) {
	t.Helper()
	more += ", overrides_of_model_config: {hidden_size: 512, intermediate_size: 2048, num_hidden_layers: 8}"
	return planRow(t, ranks, d, more, `{"input_ids": [1, 2, 3, 4], "labels": [1, 2, 3, 4]}`)
}

func planRow(t *testing.T, ranks int, d Device, more, row string) (*Plan, string, error) {
	t.Helper()
	c, err := config.Parse(`{base_model: ../../config/starter/files/from-scratch/tiny-llama, datasets: [{path: rows}],
learning_rate: 1, micro_batch_size: 1, `+more+`}`, nil)
	if err != nil {
		t.Fatal(err)
	}
	c, err = c.WithRows("rows", []byte(row+"\n"))
	if err != nil {
		t.Fatal(err)
	}
	layout, err := c.Layout(ranks)
	if err != nil {
		t.Fatal(err)
	}
	at, notices := site.Alone(ranks), ""
	at.Notice = func(message string) { notices += message + "\n" }
	p, err := newOn(t.Context(), at, c, layout, d)
	return p, notices, err
}

func wantWords(t *testing.T, text any, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(fmt.Sprint(text), word) {
			t.Errorf("%q is missing from: %v", word, text)
		}
	}
}

func TestADeviceWithoutBFloat16GetsFloat32UnlessThatIsRuledOut(t *testing.T) {
	p, notices, err := planOn(t, 1, Device{}, "bf16: auto")
	if err != nil || p.Model.Params.Working() != tensor.Float32 {
		t.Fatalf("got %v, want a plan in float32", err)
	}
	wantWords(t, notices, "bf16: auto means float32")
	_, _, err = planOn(t, 1, Device{}, "bf16: true")
	wantWords(t, err, "bf16: the GPU has no bfloat16")
}

func TestTrainingAndDecodingAreRefusedByTheSameLimit(t *testing.T) {
	small := Device{Bytes: 1 << 10}
	p, _, err := planOn(t, 1, small, "gradient_checkpointing: true, optimizer: sgd, unfrozen_parameters: [model.norm]")
	if err != nil {
		t.Fatal(err)
	}
	_, decoding := Forward(p.Site, p.Config, small, infer.NewGraphs(p.Model.Model, infer.Limits{Context: 8, Sequences: 1}, nil).All(), "ask for less")
	for _, err := range []error{p.CheckFit(t.Context(), Footprint{}, false), decoding} {
		if !errors.Is(err, ErrDoesNotFit) {
			t.Errorf("got %v, want ErrDoesNotFit", err)
		}
		wantWords(t, err, "on each GPU, but the GPUs' memory leaves it")
	}
	wantWords(t, decoding, "ask for less")
}

func TestRefusalCountsEveryRankAndOffersSharding(t *testing.T) {
	p, _, err := planOn(t, 4, Device{BFloat16: true}, "bf16: false")
	if err != nil {
		t.Fatal(err)
	}
	need := p.Memory(Footprint{})
	within := func(bytes int64) error {
		available := host.Memory{Bytes: bytes - need.Data, Limit: host.CgroupLimit} // the process already holds the data
		return p.check(t.Context(), Footprint{}, systemLimit(p.Site, available, need))
	}
	if err := within(need.ofProcess(4)); err != nil {
		t.Errorf("with just enough memory: %v", err)
	}
	err = within(2 * need.ofProcess(1))
	wantWords(t, err, units.Bytes(need.ofProcess(4))+" of memory for 4 of its 4 ranks", string(host.CgroupLimit), "--memory")
	if !regexp.MustCompile(`fsdp: full_shard, dp_shard_size: 4, .* \(fits\)`).MatchString(fmt.Sprint(err)) {
		t.Errorf("sharding would fit, but: %v", err)
	}
}
