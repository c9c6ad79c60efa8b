package train

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/run/outdir"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/tensor"
)

func TestSavesInTheWiderType(t *testing.T) {
	for _, c := range []struct {
		source tensor.DType
		bf16   bool
		want   tensor.DType
	}{
		{tensor.Float32, true, tensor.Float32},
		{tensor.BFloat16, false, tensor.Float32},
		{tensor.BFloat16, true, tensor.BFloat16},
		{tensor.Float16, true, tensor.Float32},
	} {
		base := alterModel(t, c.source, func(map[string]*tensor.Tensor) {})
		o := succeed(t, settings{"base_model": base, "bf16": c.bf16, "max_steps": 1, "learning_rate": 0})
		want := readWeights(t, base)
		for name, w := range want {
			want[name] = w.To(c.want)
		}
		if !sameBits(readWeights(t, o.dir), want) {
			t.Errorf("%+v: the weights did not come back unchanged", c)
		}
		if got := readJSON[settings](t, o.dir, "config.json")["dtype"]; got != c.want.String() {
			t.Errorf("%+v: config.json says %v", c, got)
		}
	}
}

// GPT-2's fused attention weight is three pieces side by side, and at this width it takes more than one chunk.
func TestJoinsPiecesAcrossChunks(t *testing.T) {
	shape := settings{"n_embd": 320, "n_layer": 1}
	o := succeed(t, settings{
		"base_model": "testdata/gpt2/base", "reinit_weights": true, "overrides_of_model_config": shape,
		"seed": 5, "max_steps": 1, "learning_rate": 0,
	})
	wantWords(t, o.remarks, "random weights")
	model := must(family.Load(o.dir, nil, tensor.Float32))
	want := map[string]*tensor.Tensor{}
	for _, p := range model.Params.All() {
		want[p.Name()] = tensor.New(tensor.Float32, p.Shape()...)
		check(t, model.Random(5, 1).Fill(p, make([]int, len(p.Shape())), want[p.Name()]))
	}
	if size := len(want["transformer.h.0.attn.c_attn.weight"].Bytes()); size <= 1<<20 { // what is saved at a time
		t.Fatalf("the weight's %d bytes fit in one chunk", size)
	}
	if !sameBits(readWeights(t, o.dir), want) {
		t.Error("the saved weights differ from those that were drawn")
	}
}

func TestSavesTheFilesBesideTheWeights(t *testing.T) {
	base := alterModel(t, tensor.Float32, func(map[string]*tensor.Tensor) {})
	const unparsable = "copied, not read"
	check(t, os.WriteFile(filepath.Join(base, "tokenizer.model"), []byte(unparsable), 0o666))
	first := succeed(t, settings{"base_model": base, "max_steps": 1})
	copied := filepath.Join(first.dir, "tokenizer.model")
	if got := string(must(os.ReadFile(copied))); got != unparsable {
		t.Errorf("the tokenizer's file holds %q", got)
	}
	if got := readJSON[settings](t, first.dir, assemble.GenerationFile); got["bos_token_id"] != 1.0 {
		t.Errorf("%s holds %v", assemble.GenerationFile, got)
	}

	succeed(t, settings{"output_dir": first.dir, "max_steps": 1, "overwrite_output_dir": true})
	if _, err := os.Stat(copied); err == nil {
		t.Error("the first model's tokenizer outlived it")
	}
}

func TestStateFile(t *testing.T) {
	o := succeed(t, settings{"micro_batch_size": 4, "num_epochs": 1.5, "val_set_size": 1})
	state := readJSON[trainerState](t, o.dir, record.StateFile)
	if state.GlobalStep != 6 || state.Epoch != 1.5 || state.NumTrainEpochs != 2 ||
		state.NumInputTokensSeen != o.forecast.Tokens || len(state.LogHistory) != len(entries(t, o.dir))+1 {
		t.Errorf("got %+v", state)
	}
	summary := history(t, o.dir)[len(state.LogHistory)-1]
	if _, has := summary["loss"]; has || summary["train_loss"] != o.summary.Loss {
		t.Errorf("the last entry is %v, want train_loss %v and no loss", summary, o.summary.Loss)
	}
}

func TestLoadingErrorEndsTheRun(t *testing.T) {
	// The stored head differs from the embedding, which shows only as the weights are read.
	o := attempt(t, 3, settings{"overrides_of_model_config": settings{"tie_word_embeddings": true}})
	wantError(t, o.err, "lm_head.weight", "differ")
	if o.starts != 0 {
		t.Error("the run started")
	}
}

func TestRefusesBeforeTraining(t *testing.T) {
	base := alterModel(t, tensor.Float32, func(map[string]*tensor.Tensor) {})
	for _, c := range []struct {
		changes settings
		words   []string
	}{
		{settings{"base_model": base, "output_dir": base + "/."}, []string{"output_dir", "folder of base_model"}},
		{settings{"output_dir": filepath.Join(base, "config.json", "out")}, []string{"output_dir", "cannot write"}},
		{settings{"base_model": "./absent"}, []string{"base_model", "no such folder"}},
		{settings{"tokenizer_config": "./absent"}, []string{"tokenizer_config", "no such folder"}},
		{settings{"overrides_of_model_config": settings{"vocab_size": 40}}, []string{"embed_tokens", "reinit_weights"}},
		{
			settings{"base_model": "testdata/gpt2/base", "datasets": dataOf(t, row(9, 2), row(17, 2)), "sequence_len": 32},
			[]string{"17 tokens", "set sequence_len to 16"},
		},
	} {
		o := attempt(t, 1, c.changes)
		wantError(t, o.err, c.words...)
		if o.starts != 0 {
			t.Errorf("%v: the run started", c.changes)
		}
	}
}

func TestRefusesAModelTooLargeForTheDisk(t *testing.T) {
	vast := settings{
		"hidden_size": 1 << 17, "num_attention_heads": 64, "intermediate_size": 1 << 20, "num_hidden_layers": 40,
	}
	p := planned(t, 1, settings{"overrides_of_model_config": vast, "reinit_weights": true, "output_dir": t.TempDir()})
	output := must(weights.Open(t.Context(), p.Site, p.Model)).Output()
	wantError(t, outdir.New(p.Site, p.Config).CheckRoom(output.Bytes(), 0), "output_dir", "TiB", "make room")
}
