package selfcheck

import (
	"encoding/json/v2"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/shoal/shoal/train"
)

// settings is a config, or any other JSON object.
type settings map[string]any

func (s settings) with(changes ...settings) settings {
	merged := settings{}
	maps.Copy(merged, s)
	for _, change := range changes {
		maps.Copy(merged, change)
	}
	return merged
}

const vocabulary = 37

// Each of these is a config.json. A model without weights starts from random ones, which depend only on the seed.
var (
	llama = settings{
		"model_type": "llama", "vocab_size": vocabulary, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1,
		"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1, "tie_word_embeddings": false,
	}
	// deepLlama is for what happens between layers. The others have one, which halves the time to compile.
	deepLlama = llama.with(settings{"num_hidden_layers": 2})
	// wideLlama has heads that suit a GPU's fused attention, and matrices large enough to get 8-bit optimizer state.
	wideLlama = llama.with(settings{
		"hidden_size": 128, "intermediate_size": 96, "num_attention_heads": 2, "num_key_value_heads": 1,
		"initializer_range": 0.04,
	})
	mixture = llama.with(settings{
		"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 8,
	})
	// hybrid has the delta rule in one layer and gated attention in the other, each before experts. A narrower key could be
	// near 0, and giving it unit length would then magnify its rounding.
	hybrid = deepLlama.with(settings{
		"model_type": "qwen3_next", "layer_types": []string{"linear_attention", "full_attention"}, "head_dim": 8,
		"linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 16, "linear_value_head_dim": 4,
		"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8,
	})
	gpt2 = settings{
		"model_type": "gpt2", "vocab_size": vocabulary, "n_embd": 12, "n_head": 2, "n_layer": 1, "n_positions": 32,
		"initializer_range": 0.1, "attn_pdrop": 0.1, "embd_pdrop": 0.1, "resid_pdrop": 0.1,
	}
)

// writeModel returns a new folder that holds a model's config.
func (t *Trial) writeModel(model settings) (string, error) {
	dir, err := os.MkdirTemp(t.dir, "model-")
	if err != nil {
		return "", err
	}
	text, err := json.Marshal(model, json.Deterministic(true))
	if err != nil {
		return "", err
	}
	return dir, os.WriteFile(filepath.Join(dir, "config.json"), text, 0o666)
}

// countingRows returns rows of uneven lengths whose tokens count up. That is quickly learnt, so a wrong update shows in the
// next step's loss.
func countingRows() (rows []settings) {
	const count, longest, noLoss = 48, 14, -100
	rng := rand.New(rand.NewPCG(1, 2))
	for range count {
		length := 2 + rng.IntN(longest-1)
		first, prompt := rng.IntN(vocabulary), 1+rng.IntN(length/2)
		var ids, labels []int
		for i := range length {
			ids = append(ids, (first+i)%vocabulary)
			labels = append(labels, ids[i])
			if i < prompt {
				labels[i] = noLoss
			}
		}
		rows = append(rows, settings{"input_ids": ids, "labels": labels})
	}
	return rows
}

// spellingPairs returns prompts that start the alphabet. The chosen answer goes on with it, and the rejected one skips a letter.
func spellingPairs() (rows []settings) {
	const count, letters = 16, "abcdefghijklmnopqrstuvwxyz"
	rng := rand.New(rand.NewPCG(1, 2))
	for range count {
		end := 1 + rng.IntN(12)
		answer := func(first int) string { return letters[first:][:1+rng.IntN(8)] }
		rows = append(rows, settings{"prompt": letters[:end], "chosen": answer(end), "rejected": answer(end + 1)})
	}
	return rows
}

// spellingPrompts returns the prompts of spellingPairs.
func spellingPrompts() (rows []settings) {
	for _, pair := range spellingPairs() {
		rows = append(rows, settings{"prompt": pair["prompt"]})
	}
	return rows
}

// rowsPath stands for the rows in a config. They stay in memory, and so out of the user's cache of tokens.
const rowsPath = "rows.jsonl"

func configure(run settings, rows []settings) (*train.Config, error) {
	text, err := json.Marshal(run, json.Deterministic(true), anyBytes)
	if err != nil {
		return nil, err
	}
	cfg, err := train.ParseConfig(string(text), nil)
	if err != nil {
		return nil, err
	}
	return cfg.WithRows(rowsPath, rows)
}
