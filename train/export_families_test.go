package train

import (
	"encoding/binary"
	"flag"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

var inOllama = flag.Bool("ollama", false, "also run each exported mixture and hybrid in Ollama, which is slow")

// exportable returns a config for each form of the newer families, with the features that llama.cpp can run switched on.
func exportable() map[string]settings {
	const sliding, full, linear = "sliding_attention", "full_attention", "linear_attention"
	yarn := settings{"rope_type": "yarn", "rope_theta": 1e4, "factor": 8, "original_max_position_embeddings": 32}
	stretched := yarn.with(settings{"mscale": 1, "mscale_all_dim": 1})
	windows := settings{"sliding_window": 7, "layer_types": []string{sliding, full}}
	everyFourth := windows.with(settings{"num_hidden_layers": 4, "layer_types": nil})
	experts := settings{"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
	shared := experts.with(settings{"shared_expert_intermediate_size": 64})
	local := settings{"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 32}
	grouped := settings{
		"n_routed_experts": 8, "n_group": 4, "topk_group": 2, "num_experts_per_tok": 3, "routed_scaling_factor": 1.5,
		"moe_intermediate_size": 32,
	}
	latent := grouped.with(settings{
		"num_key_value_heads": 4, "q_lora_rank": 24, "kv_lora_rank": 32, "qk_nope_head_dim": 12, "qk_rope_head_dim": 8,
		"v_head_dim": 10, "n_shared_experts": 2,
	})
	granite := settings{"embedding_multiplier": 3, "attention_multiplier": 0.2, "residual_multiplier": 0.6, "logits_scaling": 2}
	mamba := settings{"mamba_n_heads": 8, "mamba_n_groups": 2, "mamba_d_state": 16, "mamba_d_head": 16}
	hybrid := granite.with(mamba).with(settings{"layer_types": []string{linear, full}, "shared_intermediate_size": 64})
	delta := settings{
		"head_dim": 32, "layer_types": []string{linear, full}, "linear_num_key_heads": 2, "linear_num_value_heads": 6,
		"linear_key_head_dim": 16, "linear_value_head_dim": 16,
	}
	gemma := windows.with(settings{"head_dim": 16, "global_head_dim": 32, "final_logit_softcapping": 5})
	keysAsValues := gemma.with(settings{"attention_k_eq_v": true, "num_global_key_value_heads": 1})
	nemotron := settings{"head_dim": 16, "mamba_num_heads": 8, "mamba_head_dim": 12, "n_groups": 2, "ssm_state_size": 16}
	return map[string]settings{
		"mixtral":    local,
		"ministral3": {"head_dim": 32, "rope_parameters": stretched.with(settings{"llama_4_scaling_beta": 0.3})},
		"smollm3":    {"num_hidden_layers": 4},
		"llama4_text": local.with(settings{
			"num_hidden_layers": 4, "head_dim": 16, "intermediate_size_mlp": 96, "interleave_moe_layer_step": 2,
		}),
		"granite":          granite.with(settings{"attention_bias": true, "mlp_bias": true}),
		"granitemoe":       granite.with(local),
		"granitemoehybrid": hybrid.with(local),
		"granitemoehybrid dense": hybrid.with(settings{
			"num_local_experts": 0, "layer_types": []string{full, full}, "position_embedding_type": "rope",
		}),

		"qwen2_moe":        shared.with(settings{"tie_word_embeddings": true}),
		"qwen3_moe":        experts.with(settings{"head_dim": 32, "norm_topk_prob": true, "rope_parameters": yarn}),
		"qwen3_next":       delta.with(shared),
		"qwen3_5_text":     delta,
		"qwen3_5_moe_text": delta.with(shared),

		"gemma4_text": gemma.with(settings{
			"num_hidden_layers": 4, "layer_types": []string{sliding, full, sliding, full}, "num_kv_shared_layers": 2,
			"use_double_wide_mlp": true, "hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 600,
		}),
		"gemma4_text with experts": keysAsValues.with(settings{
			"hidden_size_per_layer_input": 0, "enable_moe_block": true, "num_experts": 4, "top_k_experts": 2,
			"moe_intermediate_size": 32,
		}),
		"gemma4_unified_text": keysAsValues,

		"olmo2": {},
		"olmo3": everyFourth.with(settings{
			"rope_parameters": settings{sliding: settings{"rope_type": "default", "rope_theta": 1e4}, full: yarn},
		}),
		"olmoe":   local.with(settings{"num_key_value_heads": 4}),
		"cohere2": everyFourth.with(settings{"logit_scale": 0.25}),
		"gpt_oss": local.with(windows).with(settings{"head_dim": 32, "rope_parameters": yarn}),

		"glm4":          {"head_dim": 16},
		"glm4_moe":      grouped.with(settings{"head_dim": 32, "attention_bias": true, "use_qk_norm": true}),
		"glm4_moe_lite": latent.with(settings{"n_group": 1, "topk_group": 1, "rms_norm_eps": 0.1}),
		"deepseek_v3": latent.with(settings{
			"first_k_dense_replace": 1, "q_lora_rank": nil, "rope_interleave": false,
			"rope_parameters": stretched.with(settings{"mscale": 2}),
		}),

		"lfm2":     {"layer_types": []string{"conv", full}},
		"lfm2_moe": experts.with(settings{"layer_types": []string{"conv", full}, "num_dense_layers": 1, "routed_scaling_factor": 1.5}),
		"falcon_h1": mamba.with(settings{
			"mamba_d_ssm": 128, "mamba_rms_norm": true, "mamba_norm_before_gate": false, "tie_word_embeddings": true,
			"embedding_multiplier": 3, "lm_head_multiplier": 0.5, "key_multiplier": 0.7, "mlp_multipliers": []float64{0.8, 1.3},
			"attention_in_multiplier": 1.2, "attention_out_multiplier": 0.9, "ssm_in_multiplier": 1.1, "ssm_out_multiplier": 0.6,
			"ssm_multipliers": []float64{0.7, 1.4, 0.8, 1.2, 0.9},
		}),
		"nemotron_h": nemotron.with(settings{"hybrid_override_pattern": "M*-", "use_conv_bias": false}),
		"nemotron_h with experts": nemotron.with(grouped).with(settings{
			"hybrid_override_pattern": "ME*", "moe_shared_expert_intermediate_size": 64, "moe_latent_size": 32,
		}),
	}
}

// exportableBase returns a model of one of the forms above, but for the changes.
func exportableBase(t *testing.T, name string, changes settings) string {
	modelType, _, _ := strings.Cut(name, " ")
	config := settings{"model_type": modelType, "vocab_size": 540, "initializer_range": 0.1}.with(exportable()[name]).with(changes)
	if strings.HasPrefix(name, "gemma") {
		return newBase(t, tokenizerCase(t, "gemma"), config)
	}
	return newBase(t, qwenTokenizer(t), config)
}

// llamaLogits returns the tokens that llama.cpp makes of a text, and the logits that follow them.
func llamaLogits(t *testing.T, model, text string) (ids []int32, logits []float32) {
	program, dir := tooltest.Need(t, "llama-debug", "micromamba install -c conda-forge llama.cpp"), t.TempDir()
	output, err := exec.CommandContext(t.Context(), program, "-m", model, "-p", text, "--save-logits", "--logits-output-dir", dir,
		"--offline", "--no-escape", "-t", "1", "-c", "256", "-fa", "off", "-ctk", "f32", "-ctv", "f32", "--no-warmup", "-fit", "off",
	).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output[max(0, len(output)-1500):])
	}
	stem := filepath.Join(dir, "llamacpp-"+strings.TrimSuffix(filepath.Base(model), ".gguf"))
	idBytes, logitBytes := must(os.ReadFile(stem+"-tokens.bin")), must(os.ReadFile(stem+".bin"))
	ids, logits = make([]int32, len(idBytes)/4), make([]float32, len(logitBytes)/4)
	must(binary.Decode(idBytes, binary.NativeEndian, ids))
	must(binary.Decode(logitBytes, binary.NativeEndian, logits))
	return ids, logits
}

func TestLlamaFollowsTheNewerFamilies(t *testing.T) {
	needLlama(t)
	var ollama ollama
	if *inOllama {
		ollama = serveOllama(t)
	}
	const text = "It's 1234567 o'clock;  we're sure, they'll go.\n\n\tfor i in range(10): café, and then some more."
	for _, name := range slices.Sorted(maps.Keys(exportable())) {
		t.Run(name, func(t *testing.T) {
			// One large step takes the norms and the biases away from their first values.
			changes := settings{
				"base_model": exportableBase(t, name, nil), "max_steps": 1, "learning_rate": 0.05,
				"chat_template": "chatml",
			}
			if name == "mixtral" {
				changes["adapter"], changes["lora_target_parameters"] = "lora", []string{"experts.gate_up_proj", "experts.down_proj"}
			}
			cfg := configure(t, changes)
			must(Run(t.Context(), cfg, Options{Threads: 1}))
			e, ours := must(Export(t.Context(), cfg, Options{}, ExportOptions{})), openOriginal(t, cfg, ModelChoice{})
			ids, got := llamaLogits(t, e.GGUF, text)
			worst := 0.0
			for id, want := range ours.logits(ids) {
				worst = max(worst, math.Abs(float64(got[id]-want)))
			}
			if !(worst <= engineTolerance) {
				t.Errorf("after %d tokens, llama.cpp's logits differ by up to %.3f", len(ids), worst)
			}
			if *inOllama && e.Modelfile != "" {
				ollama.create(t, "model", e).compareChat(ours, "model", ask(text))
			}
		})
	}
}

func TestExportRefusesWhatLlamaLacksInTheNewerFamilies(t *testing.T) {
	for _, c := range []struct {
		name    string
		changes settings
		words   string
	}{
		{"lfm3", nil, "no architecture in it that matches model_type lfm3"},
		{"qwen3_moe", settings{"norm_topk_prob": false}, "always routes as with norm_topk_prob: true"},
		{"qwen3_moe", settings{"mlp_only_layers": []int{1}}, "leaves layer 1 without"},
		{"qwen3_5_text", settings{"linear_value_head_dim": 8}, "linear_value_head_dim to be equal"},
		{"smollm3", settings{"no_rope_layers": []int{1, 0, 1, 1}}, "no_rope_layers has another pattern"},
		{"olmo3", settings{"num_hidden_layers": 3}, "needs a layer of full_attention"},
		{"lfm2", settings{"layer_types": nil}, "both with and without attention"},
		{"olmoe", settings{"clip_qkv": 1}, "no clip_qkv"},
		{"gpt_oss", settings{"swiglu_limit": 1}, "swiglu_limit of 7"},
		{"llama4_text", settings{"use_qk_norm": false}, "use_qk_norm"},
		{"lfm2", settings{"conv_bias": true}, "no place for model.layers.0.conv.conv.bias"},
		{"falcon_h1", settings{"mamba_norm_before_gate": true}, "mamba_norm_before_gate"},
		{"nemotron_h with experts", settings{"hybrid_override_pattern": "E-"}, "either mlp or moe"},
	} {
		cfg := configure(t, settings{"base_model": exportableBase(t, c.name, c.changes)})
		_, err := Export(t.Context(), cfg, Options{}, ExportOptions{Model: ModelChoice{Base: true}})
		wantError(t, err, c.words)
	}
}

func TestExportWarnsWhereLlamaDiffersInTheNewerFamilies(t *testing.T) {
	for words, config := range map[string]settings{
		"ignores yarn's truncate": {"model_type": "gpt_oss", "num_local_experts": 4},
		"length to 9 tokens":      exportable()["llama4_text"].with(settings{"model_type": "llama4_text", "attention_chunk_size": 9}),
		"names falcon-h1":         exportable()["falcon_h1"].with(settings{"model_type": "falcon_h1"}),
	} {
		splitting := tokenizerCase(t, "gpt2")
		if config["model_type"] == "falcon_h1" {
			splitting = tokenizerCase(t, "punctuation")
		}
		remarks, err := exportBase(t, splitting, config, settings{}, ExportOptions{})
		check(t, err)
		wantWords(t, remarks, words)
	}
}

func TestLlamaSplitsTextAsTheNewerTokenizersDo(t *testing.T) {
	const (
		contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
		lead, spaces = `[^\r\n\p{L}\p{N}]?`, `|\s*[\r\n]+|\s+(?!\S)|\s+`
		upper, lower = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`, `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
		text         = "It's 1234567 o'clock; we're  sure\r\n\tx -= a--b # \u65e5\u672c\u8a9e \u0939\u093f\u0902\u0926\u0940 cafe\u0301"
	)
	gpt4o := lead + upper + "*" + lower + "+" + contractions + "?|" + lead + upper + "+" + lower + "*" + contractions +
		`?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*` + spaces
	for name, patterns := range map[string][]string{
		"Qwen3.5": {contractions + "|" + lead + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*` + spaces},
		"Cohere":  {`\d{1,3}(?=(?:\d{3})*\b)`, gpt4o},
		"DeepSeek": {`\p{N}{1,3}`, "[一-龥぀-ゟ゠-ヿ]+", `[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_` + "`{|}~][A-Za-z]+|[^\r\n" +
			`\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+` + "[\r\n]*" + spaces},
	} {
		var steps []settings
		for _, pattern := range patterns {
			steps = append(steps, settings{"type": "Split", "pattern": settings{"Regex": pattern}, "behavior": "Isolated"})
		}
		steps = append(steps, settings{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false})
		splitting := tokenizerCase(t, "gpt2").with(settings{"pre_tokenizer": settings{"type": "Sequence", "pretokenizers": steps}})
		base := newBase(t, splitting, settings{"model_type": "llama"})
		e := must(Export(t.Context(), configure(t, settings{"base_model": base}), Options{},
			ExportOptions{Model: ModelChoice{Base: true}}))
		got, _ := llamaLogits(t, e.GGUF, text)
		if want := must(must(tokenizer.Load(base)).Append(nil, text)); !slices.Equal(got, want) {
			t.Errorf("%s: llama.cpp reads\n%v, not\n%v", name, got, want)
		}
	}
}
