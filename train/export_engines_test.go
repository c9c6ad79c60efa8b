package train

import (
	"bytes"
	"encoding/json/v2"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/tooltest"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/infer"
	"github.com/shoal/shoal/tensor"
)

// A server is llama.cpp's or Ollama's, on loopback.
type server struct {
	t       *testing.T
	address string
}

func freeAddress() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	return listener.Addr().String()
}

// serve starts a server that listens at the address, and waits until a page there answers.
func serve(t *testing.T, cmd *exec.Cmd, address, page string) server {
	t.Helper()
	var log bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &log, &log, 5*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	check(t, cmd.Start())
	ended := make(chan struct{})
	go func() { _ = cmd.Wait(); close(ended) }()
	t.Cleanup(func() { <-ended })
	for {
		if reply, err := http.Get("http://" + address + page); err == nil {
			_ = reply.Body.Close()
			if reply.StatusCode == http.StatusOK {
				return server{t, address}
			}
		}
		select {
		case <-ended:
			t.Fatalf("%s ended:\n%s", cmd.Path, log.Bytes()[:min(log.Len(), 3000)])
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (s server) ask(page string, request settings, answer any) {
	s.t.Helper()
	reply, err := http.Post("http://"+s.address+page, "application/json", bytes.NewReader(must(json.Marshal(request))))
	check(s.t, err)
	defer func() { _ = reply.Body.Close() }()
	if body := must(io.ReadAll(reply.Body)); reply.StatusCode != http.StatusOK || json.Unmarshal(body, answer, json.MatchCaseInsensitiveNames(true)) != nil {
		s.t.Fatalf("%s: %s", page, body)
	}
}

func needLlama(t *testing.T) string {
	return tooltest.Need(t, "llama-server", "micromamba install -c conda-forge llama.cpp")
}

func serveLlama(t *testing.T, path string) server {
	address := freeAddress()
	_, port, _ := net.SplitHostPort(address)
	return serve(t, exec.CommandContext(t.Context(), needLlama(t), "-m", path, "--host", "127.0.0.1", "--port", port,
		"--offline", "-t", "1", "-np", "1", "-fa", "off", "-ctk", "f32", "-ctv", "f32", "--no-warmup"), address, "/health")
}

func asJSON(messages []Message) (list []settings) {
	for _, m := range messages {
		list = append(list, settings{"role": m.Role, "content": m.Content})
	}
	return list
}

// An ollama is a server, and the means to give it models.
type ollama struct {
	server
	program, home string
}

func serveOllama(t *testing.T) ollama {
	o := ollama{program: tooltest.Need(t, "ollama", "micromamba install -c conda-forge ollama"), home: t.TempDir()}
	o.server = server{t, freeAddress()}
	serve(t, o.command("serve"), o.address, "/api/version")
	return o
}

func (o ollama) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(o.t.Context(), o.program, args...)
	cmd.Env = append(os.Environ(), "OLLAMA_HOST="+o.address, "HOME="+o.home, "OLLAMA_MODELS="+o.home, "OLLAMA_NO_CLOUD=1",
		"OLLAMA_FLASH_ATTENTION=0", "OLLAMA_MAX_LOADED_MODELS=1")
	return cmd
}

// create gives Ollama a model, and returns the server for the test t to ask.
func (o ollama) create(t *testing.T, name string, e Exported) server {
	t.Helper()
	if output, err := o.command("create", name, "-f", e.Modelfile).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return server{t, o.address}
}

func TestEnginesFollowEachFamily(t *testing.T) {
	needLlama(t)
	ollama := serveOllama(t)
	const text = "It's 1234567 o'clock;  we're sure, they'll go.\n\n\tfor i in range(10): café <new> 日本語"
	talk := []Message{{"system", "Be brief."}, {"user", text}, {"assistant", "the word"}, {"user", "And then? " + text}}
	rows := []settings{{"path": writeJSON(t, "rows.jsonl", settings{"messages": asJSON(talk[:3])}), "type": "chat_template"}}
	qwen := qwenTokenizer(t)
	scaled := func(kind string, more settings) settings {
		return settings{"rope_type": kind, "factor": 4, "original_max_position_embeddings": 64}.with(more)
	}
	var added []settings
	for i, token := range []string{"<unk>", "<s>", "<|endoftext|>", "</s>", "<|im_start|>", "<|im_end|>", "<new>"} {
		added = append(added, settings{"content": token, "special": true, "rstrip": i > 2})
	}
	phi := tokenizerCase(t, "llama2").with(settings{"added_tokens": added})
	factors := []float64{1, 1.5, 2, 3, 5, 8}
	for name, c := range map[string]struct{ tokenizer, config, changes settings }{
		"llama": {tokenizerCase(t, "smollm2"), settings{"model_type": "llama", "attention_bias": true, "mlp_bias": true}, nil},
		"llama2": {tokenizerCase(t, "llama2"), settings{
			"model_type": "llama", "rope_scaling": settings{"rope_type": "linear", "factor": 2},
		}, nil},
		"llama3 with an adapter": {tokenizerCase(t, "llama3"), settings{
			"model_type": "llama", "tie_word_embeddings": true, "head_dim": 32,
			"rope_scaling": scaled("llama3", settings{"low_freq_factor": 1, "high_freq_factor": 4}),
		}, settings{"adapter": "lora", "lora_target_linear": true}},
		"mistral": {tokenizerCase(t, "mistral"), settings{"model_type": "mistral"}, nil},
		"qwen2":   {qwen, settings{"model_type": "qwen2", "rope_theta": 500, "rope_scaling": scaled("yarn", nil)}, nil},
		"qwen3":   {qwen, settings{"model_type": "qwen3", "head_dim": 32, "rope_scaling": scaled("yarn", nil)}, nil},
		"gemma2": {tokenizerCase(t, "gemma"), settings{
			"model_type": "gemma2", "head_dim": 32, "sliding_window": 7, "query_pre_attn_scalar": 20,
			"attn_logit_softcapping": 3, "final_logit_softcapping": 20, "rope_theta": 500,
		}, nil},
		"gemma3": {tokenizerCase(t, "gemma"), settings{
			"model_type": "gemma3_text", "head_dim": 32, "sliding_window": 7, "query_pre_attn_scalar": 10,
			"sliding_window_pattern": 2, "rope_local_base_freq": 100, "tie_word_embeddings": false,
			"rope_scaling": settings{"rope_type": "linear", "factor": 8},
		}, nil},
		"gemma3 as published": {tokenizerCase(t, "gemma"), settings{
			"model_type": "gemma3_text", "head_dim": 32, "sliding_window": 128, "query_pre_attn_scalar": 64,
			"num_hidden_layers": 6, "rope_local_base_freq": 100, "rope_scaling": settings{"rope_type": "linear", "factor": 8},
		}, nil},
		"gemma3 that only slides": {tokenizerCase(t, "gemma"), settings{
			"model_type": "gemma3_text", "head_dim": 32, "sliding_window": 250, "rope_local_base_freq": 100,
		}, nil},
		"phi3": {phi, settings{
			"model_type": "phi3", "partial_rotary_factor": 0.75, "original_max_position_embeddings": 256,
			"max_position_embeddings": 4096,
			"rope_scaling":            settings{"type": "longrope", "short_factor": factors, "long_factor": slices.Repeat([]int{9}, 6)},
		}, settings{"tokens": nil}},
		"gpt2": {tokenizerCase(t, "gpt2"), settings{"model_type": "gpt2"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := configure(t, settings{
				"base_model": newBase(t, c.tokenizer, c.config), "datasets": rows, "max_steps": 2, "learning_rate": 0.02,
				"chat_template": "chatml", "tokens": []string{"<|im_start|>", "<|im_end|>", "<new>"},
			}.with(c.changes))
			must(Run(t.Context(), cfg, Options{Threads: 1}))
			e := must(Export(t.Context(), cfg, Options{}, ExportOptions{}))
			llama, ours := serveLlama(t, e.GGUF), openOriginal(t, cfg, ModelChoice{})

			var got struct {
				Prompt string
				Tokens []int32
			}
			llama.ask("/apply-template", settings{"messages": asJSON(talk)}, &got)
			llama.ask("/tokenize", settings{"content": got.Prompt, "add_special": true}, &got)
			if want := must(ours.format.Encode(turns(talk))); !slices.Equal(got.Tokens, want) {
				t.Fatalf("llama.cpp reads\n%v, not\n%v", got.Tokens, want)
			}
			for length := len(got.Tokens); length > 0; length -= 11 {
				llama.comparePredictions(ours, got.Tokens[:length])
			}
			if name != "gemma3" { // Ollama cannot run its pattern of windows
				ollama.create(t, "model", e).compareChat(ours, "model", talk)
			}
		})
	}
}

// comparePredictions checks the log-probabilities of the likeliest tokens after ids. That is stricter than comparing
// greedy text, and does not depend on how a near tie falls.
func (s server) comparePredictions(ours original, ids []int32) {
	var got struct {
		Steps []struct {
			Top []struct {
				ID      int
				LogProb float64
			} `json:"top_logprobs"`
		} `json:"completion_probabilities"`
	}
	// The bias comes after the probabilities. It spares the server a token that is part of a character, which it fails on.
	letter := must(ours.format.Tokenizer.Append(nil, "a"))
	s.ask("/completion", settings{
		"prompt": ids, "n_predict": 1, "n_probs": 5, "temperature": 0, "logit_bias": [][]int32{{letter[len(letter)-1], 100}},
	}, &got)
	want := logProbabilities(ours, ids)
	for i := range 5 {
		if token := got.Steps[0].Top[i]; !(math.Abs(token.LogProb-want[token.ID]) <= engineTolerance) {
			s.t.Errorf("after %d tokens, llama.cpp has %.3f for token %d, not %.3f", len(ids), token.LogProb, token.ID, want[token.ID])
		}
	}
}

const engineTolerance = 0.03

// An original is the model that an export was made from, as shoal runs it.
type original struct {
	format *infer.Format
	logits func(ids []int32) []float32 // of the next token
}

func openOriginal(t *testing.T, cfg *Config, choice ModelChoice) original {
	r := must(newForwardRun(cfg, Options{Threads: 1}, choice))
	m, g, tokens := must(r.open(t.Context(), choice.Base)), graph.New("next"), graph.Dynamic("tokens", 1024)
	states := m.Hidden(g.Input("ids", tensor.Int32, tokens), g.Iota(tokens))
	g.Output("logits", m.Logits(graph.Gather(states, g.Input("last", tensor.Int32, graph.Fixed(1)))))
	runner := must(r.start(t.Context(), m, []*graph.Graph{g}, ""))
	t.Cleanup(func() { check(t, runner.Close()) })
	return original{must(infer.NewFormat(r.config, m, r.Record.Parts)), func(ids []int32) []float32 {
		inputs := engine.Tensors{"ids": feed.Vector(ids...), "last": feed.Vector(int32(len(ids) - 1))}
		return must(runner.Run(g, inputs))["logits"].Float32s()
	}}
}

func logProbabilities(ours original, ids []int32) (logs []float64) {
	logits, total := ours.logits(ids), 0.0
	for _, logit := range logits {
		total += math.Exp(float64(logit))
	}
	for _, logit := range logits {
		logs = append(logs, float64(logit)-math.Log(total))
	}
	return logs
}

// compareChat checks Ollama's template, tokenizer and arithmetic together, by the highest log-probabilities of an answer's
// first token.
func (s server) compareChat(ours original, model string, talk []Message) {
	var got struct {
		Length int `json:"prompt_eval_count"`
		Steps  []struct {
			Top []struct{ LogProb float64 } `json:"top_logprobs"`
		} `json:"logprobs"`
	}
	// The grammar of JSON comes after the probabilities. It rules out a first token that Ollama would report nothing for.
	s.ask("/api/chat", settings{
		"model": model, "messages": asJSON(talk), "stream": false, "logprobs": true, "top_logprobs": 5, "keep_alive": 0,
		"format": "json", "options": settings{"num_predict": 1, "temperature": 0, "num_thread": 1},
	}, &got)
	ids := must(ours.format.Encode(turns(talk)))
	if got.Length != len(ids) || len(got.Steps) == 0 {
		s.t.Fatalf("Ollama answers %+v to a prompt of %d tokens", got, len(ids))
	}
	want := slices.Sorted(slices.Values(logProbabilities(ours, ids)))
	slices.Reverse(want)
	for i := range 5 {
		if logProb := got.Steps[0].Top[i].LogProb; !(math.Abs(logProb-want[i]) <= engineTolerance) {
			s.t.Errorf("Ollama has %.3f for token %d in order of likelihood, not %.3f", logProb, i+1, want[i])
		}
	}
}

// taught returns models that know their lessons, from conversations or from rows of a custom format.
func taught(t *testing.T) map[string]*Config {
	return map[string]*Config{
		"chat": teach(t, settings{
			"type": "chat_template", "chat_template": "chatml", "tokens": []string{"<|im_start|>", "<|im_end|>"},
		}),
		// Its ending has no name that the engines know, and comes after more stop tokens than they have usual roles for.
		"many-stops": teach(t, settings{
			"type": "chat_template", "chat_template_jinja": "{{ motto }}" + strings.Replace(endingWith("<d>"), ": ", ":", 1),
			"chat_template_kwargs": settings{"motto": "Ahoy. "},
			"tokens":               []string{"<a>", "<b>", "<c>", "<d>"}, "eot_tokens": []string{"<a>", "<b>", "<c>"},
		}),
		"custom": teach(t, settings{"type": settings{"no_input_format": "\"\"\"\n{instruction} \\ }}\""}}),
	}
}

func TestAnswersStopWhereTheyShould(t *testing.T) {
	needLlama(t)
	ollama := serveOllama(t)
	for name, cfg := range taught(t) {
		for _, quant := range []string{"f16", "bf16", "q8_0", "q4_0"} {
			if name == "many-stops" && quant != "f16" {
				continue
			}
			t.Run(name+"/"+quant, func(t *testing.T) {
				e := must(Export(t.Context(), cfg, Options{}, ExportOptions{Quant: quant, Path: filepath.Join(t.TempDir(), "a b.gguf")}))
				llama, withOllama := serveLlama(t, e.GGUF), quant == "f16"
				if withOllama {
					ollama.create(t, name, e)
				}
				for question, want := range lessons {
					var got struct {
						Choices []struct{ Message Message }
						Usage   struct {
							Prompt int `json:"prompt_tokens"`
						}
					}
					length := len(must(openOriginal(t, cfg, ModelChoice{}).format.Encode(turns(ask(question)))))
					for engine, s := range map[string]server{"llama.cpp": llama, "Ollama": {t, ollama.address}} {
						if engine == "Ollama" && !withOllama {
							continue
						}
						s.ask("/v1/chat/completions", settings{
							"model": name, "messages": asJSON(ask(question)), "temperature": 0, "max_tokens": 40,
						}, &got)
						if answer := got.Choices[0].Message.Content; answer != want || got.Usage.Prompt != length {
							t.Errorf("%s answers %q after %d tokens, want %q after %d", engine, answer, got.Usage.Prompt, want, length)
						}
					}
				}
			})
		}
	}
}

func TestEnginesPromptAsTheRowsDid(t *testing.T) {
	needLlama(t)
	ollama := serveOllama(t)
	talk := []Message{
		{"system", "Be brief."}, {"user", "A?"}, {"assistant", "ay"}, {"user", "B?"}, {"assistant", "bee"}, {"user", "C?"},
	}
	for name, rowType := range map[string]any{
		"alpaca": "alpaca", "custom": settings{"system_prompt": "Be kind.", "no_input_format": "Q {instruction} A"},
	} {
		t.Run(name, func(t *testing.T) {
			base, rows := ModelChoice{Base: true}, writeJSON(t, "rows.jsonl", settings{
				"system": "S", "history": [][]string{{"A?", "ay"}}, "instruction": "B?", "output": "bee",
			})
			cfg := configure(t, settings{"base_model": baseWith(t, nil, nil), "datasets": []settings{{"path": rows, "type": rowType}}})
			must(Run(t.Context(), cfg, Options{}))
			e := must(Export(t.Context(), cfg, Options{}, ExportOptions{Model: base}))
			llama, ours := serveLlama(t, e.GGUF), openOriginal(t, cfg, base)
			for _, messages := range [][]Message{talk, talk[1:], talk[:2], talk[1:2], talk[:4]} {
				var got struct{ Prompt string }
				llama.ask("/apply-template", settings{"messages": asJSON(messages)}, &got)
				if want := must(ours.format.Text(turns(messages))); got.Prompt != want {
					t.Errorf("llama.cpp prompts with %q, not %q", got.Prompt, want)
				}
			}
			ollama.create(t, name, e).compareChat(ours, name, talk)
		})
	}
}
