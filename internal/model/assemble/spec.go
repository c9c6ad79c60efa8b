// Package assemble makes the model that a [Spec] describes: a family's, with its vocabulary grown, and then adapted,
// frozen, quantized and split. It reads no weights and no data.
package assemble

import (
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/tensor"
)

// A Spec describes a model. It is a plain value, so one model's can be derived from another's.
type Spec struct {
	// Scope prefixes the names of the model's variables. That of a model that trains must stay empty, because those
	// names seed stochastic rounding.
	Scope string

	BaseModel, Revision string         // a folder, or a Hub id at a revision that may be empty
	Overrides           map[string]any // of config.json
	Reinit              bool           // start from random weights
	Seed                int
	Head                family.Head // a classifier's is new, unless BaseModel has one

	Tokenizer     string // empty for that of BaseModel
	Tokens        []string
	SpecialTokens config.SpecialTokens
	Chat          *chat.Options  // the template to save with the model, if it is to have one
	Chats         []chat.Options // those of each data set of conversations that it trains on
	MayChat       bool           // some data set has no type, and may turn out to use the model's own template
	EndsWithEOS   bool           // shoal ends the rows of some data set with the tokenizer's EOS
	Preformatted  bool           // the rows of some data set bring their own endings
	SequenceLen   int            // the length of row that it must be said to take, or 0

	Adapted  bool
	LoRA     config.LoRAOptions
	Unfrozen []string // the patterns of unfrozen_parameters
	Teaches  bool     // nothing of it trains
	Rows     int      // of the tables of tokens, if not 0 for as many as they need

	Working         tensor.DType
	Quantization    tensor.Quantization // of the frozen linear layers, or 0
	QuantizeExperts bool                // as well as those layers
	Shipped         config.Quantization // model_quantization_config
	KeepPacked      bool                // weights that ship quantized stay so, unless they train
	Masters         bool                // weights that train are float32
	NarrowAdapters  bool
	TensorRanks     int // that split each layer, if above 1
	ExpertRanks     int // that divide the experts and have batches of their own, if above 1

	Keys config.Origins
}

// SpecOf describes the model that a config trains, on one rank of the CPU.
func SpecOf(c *config.Config) Spec {
	s := Spec{
		BaseModel: c.BaseModel, Revision: c.Revision, Overrides: c.ModelOverrides, Reinit: c.ReinitWeights, Seed: c.Seed,
		Head: headOf(c.Objective), Tokenizer: c.TokenizerConfig, Tokens: c.Tokens, SpecialTokens: c.SpecialTokens,
		Adapted: c.Adapter != "", LoRA: c.LoRA, Unfrozen: c.UnfrozenParameters,
		QuantizeExperts: c.QuantizeExperts, Shipped: c.Quantization, KeepPacked: c.Adapter != "" && !c.Quantization.Dequantize,
		Working: tensor.Float32, Masters: c.MasterWeights, Keys: c,
	}
	options, inUse := c.ChatTemplate()
	if inUse {
		s.Chat = &options
	}
	if c.IsModelOnly() {
		s.Chats, s.KeepPacked = []chat.Options{options}, !c.Quantization.Dequantize
	}
	for _, ds := range c.Datasets {
		switch ds.Type {
		case config.ChatTemplate:
			s.Chats = append(s.Chats, ds.Chat)
		case config.Pretokenized, config.InputOutput:
			s.Preformatted = true
			s.MayChat = s.MayChat || c.MayConverse(ds)
		case config.Stepwise: // Its steps end with no token of their own.
		default:
			s.EndsWithEOS = true
		}
	}
	if c.IsSet("sequence_len") {
		s.SequenceLen = c.SequenceLen
	}
	if c.BF16 {
		s.Working = tensor.BFloat16
	}
	if c.LoadIn4Bit {
		s.Quantization = tensor.NF4
	} else if c.LoadIn8Bit {
		s.Quantization = tensor.Int8
	}
	return s
}

// Base describes the model as training starts from it: with any new tokens, and with no adapter.
func (s Spec) Base() Spec {
	s.Scope, s.Adapted, s.Unfrozen = "base.", false, nil
	s.SequenceLen = 0
	return s
}

// Trained describes the model or the adapter that training s has left in dir.
func (s Spec) Trained(dir string) (Spec, error) {
	if !IsAdapter(dir) {
		// The folder has its own tokenizer and config.json, with every change that the run made.
		return Spec{
			BaseModel: dir, Seed: s.Seed, Head: s.Head, Chat: s.Chat, Chats: s.Chats, SequenceLen: s.SequenceLen,
			EndsWithEOS: s.EndsWithEOS, Preformatted: s.Preformatted,
			Working: s.Working, Masters: s.Masters, NarrowAdapters: s.NarrowAdapters,
			TensorRanks: s.TensorRanks, ExpertRanks: s.ExpertRanks, Keys: s.Keys,
		}, nil
	}
	if !s.Adapted {
		return s, s.Keys.Errorf("adapter", "it is not set, but %s holds an adapter; use the config that trained it", dir)
	}
	s.LoRA.ModelDir = dir
	return s, nil
}

// tokensKey returns the key to name in a message about new tokens.
func (s Spec) tokensKey() string {
	if len(s.Tokens) > 0 {
		return "tokens"
	}
	return "special_tokens"
}
