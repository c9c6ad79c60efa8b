package train

import (
	"fmt"
	"maps"
	"slices"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/internal/model/freeze"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/internal/model/vocab"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/internal/text/chat"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

// An origin is the files that a run starts from. Every variant of a job shares them.
type origin struct {
	base         *hub.Model
	tokenizerDir string
	vocabulary   *vocab.Vocabulary
	startAdapter *peft.Stored // that of lora_model_dir, or nil

	published *family.Model  // the model that base's weights belong to, before the run changes it
	overrides map[string]any // of config.json: the user's, and those that the run's changes need
	added     graph.Range    // the rows of the new tokens; if there are none, it is empty at the end of the tables
}

// describe reads all that decides the model's shape, which new tokens and an earlier adapter may change.
func (j *job) describe() (err error) {
	c := j.config
	j.published, err = family.Load(j.base.Dir, c.ModelOverrides, tensor.Float32)
	if err != nil {
		return err
	}
	j.vocabulary, err = vocab.Edit(j.tokenizerDir, c.Tokens, c.SpecialTokens)
	if err != nil {
		return c.Errorf(j.tokensKey(), "%w", err)
	}
	if err := j.chooseChatTemplate(); err != nil {
		return c.Errorf("chat_template", "%w", err)
	}
	rows := j.published.Vocabulary
	j.added, j.overrides = graph.Range{Start: rows, End: rows}, map[string]any{}
	if ids := j.vocabulary.Added; ids.End > 0 {
		j.added = graph.Range{Start: min(ids.Start, rows), End: ids.End}
	}
	maps.Copy(j.overrides, c.ModelOverrides)
	rows = max(rows, j.added.End)
	if c.LoRA.ModelDir != "" {
		rows, err = j.describeAdapter(rows)
		if err != nil {
			return c.Errorf("lora_model_dir", "%w", err)
		}
	}
	if rows != j.published.Vocabulary {
		j.overrides["vocab_size"] = rows
	}
	return nil
}

// chooseChatTemplate has the model saved with the template that it is trained on, so that it is served alike.
func (j *job) chooseChatTemplate() error {
	options, inUse := j.config.ChatTemplate()
	if !inUse {
		return nil
	}
	tokenizer, err := j.vocabulary.Tokenizer()
	if err != nil {
		return err
	}
	encoder, err := chat.New(tokenizer, j.tokenizerDir, options)
	if err != nil {
		return err
	}
	return j.vocabulary.SetChatTemplate(encoder.Template())
}

func (j *job) tokensKey() string {
	if len(j.config.Tokens) > 0 {
		return "tokens"
	}
	return "special_tokens"
}

// describeAdapter returns the rows that the tables need under lora_model_dir, given those that the tokenizer needs.
func (j *job) describeAdapter(rows int) (_ int, err error) {
	dir := j.config.LoRA.ModelDir
	j.startAdapter, err = peft.Inspect(dir)
	if err != nil {
		return 0, err
	}
	untied, err := j.startAdapter.Unties(j.published)
	if untied {
		j.overrides["tie_word_embeddings"] = false
	}
	stored := j.startAdapter.Vocabulary(j.published)
	knowsTokens := j.vocabulary.Added.End > 0 || j.tokenizerDir != j.base.Dir
	if err == nil && stored > 0 && (stored < rows || stored > rows && !knowsTokens) {
		err = fmt.Errorf("the embedding in %s has %d rows, but base_model with tokens and special_tokens has %d; "+
			"list the tokens that the adapter was trained with, or set tokenizer_config to its folder", dir, stored, rows)
	}
	return max(rows, stored), err
}

// A tunedModel is a model as a run trains it: grown, adapted, frozen, quantized and split.
type tunedModel struct {
	*family.Model
	adapter *peft.Adapter // nil if the model itself trains
	matches []freeze.Match
	notices []string
}

// loadModel builds the model, with its layers split between that many ranks.
func (j *job) loadModel(tensorRanks int) (m tunedModel, err error) {
	c, working := j.config, tensor.Float32
	if c.BF16 {
		working = tensor.BFloat16
	}
	m.Model, err = family.Load(j.base.Dir, j.overrides, working)
	if err != nil {
		return m, err
	}
	if err := j.chooseWhatTrains(&m); err != nil {
		return m, err
	}
	if c.LoadIn4Bit {
		m.Params.Quantize(tensor.NF4)
	} else if c.LoadIn8Bit {
		m.Params.Quantize(tensor.Int8)
	}
	if !c.MasterWeights {
		m.Params.DropMasters()
	}
	if !j.device.isHost() {
		m.Params.NarrowAdapters()
	}
	if tensorRanks > 1 {
		if err := m.Parallelize(tensorAxis, tensorRanks); err != nil {
			return m, c.Errorf("tensor_parallel_size", "%w", err)
		}
	}
	return m, nil
}

func (j *job) chooseWhatTrains(m *tunedModel) (err error) {
	var whole []*nn.Param
	switch c := j.config; {
	case c.Adapter != "":
		m.adapter, err = peft.Attach(m.Model, c, j.startAdapter)
		if err != nil {
			return err
		}
		whole = m.adapter.Whole()
	case len(c.UnfrozenParameters) == 0:
		return nil
	}
	m.matches, m.notices, err = freeze.Apply(m.Model, j.config, whole, j.added)
	return err
}

// remarkOnModel tells of choices that are allowed, but may not be what the user meant.
func (j *job) remarkOnModel() {
	c := j.config
	for _, message := range j.model.notices {
		j.options.Notice(c.Errorf("unfrozen_parameters", "%s", message).Error())
	}
	if j.model.adapter != nil && c.LoRA.FanInFanOut && !j.model.adapter.Transposed() {
		j.options.Notice(c.Errorf("lora_fan_in_fan_out", "no effect, since no weight here is transposed").Error())
	}
	for _, table := range j.extendedTables() {
		covers := func(r graph.Range) bool { return r.Start <= j.added.Start && j.added.End <= r.End }
		if !slices.ContainsFunc(table.Training(), covers) {
			j.options.Warning(c.Errorf(j.tokensKey(), "new tokens' rows are frozen in %s, so they are not learnt; "+
				"add `^%[1]s$[new]` to unfrozen_parameters", table.Name()).Error())
		}
	}
}

// extendedTables returns the parameters that have rows for new tokens.
func (j *job) extendedTables() []*nn.Param {
	if j.added.Start == j.added.End {
		return nil
	}
	input, head := j.model.Embeddings()
	return slices.Compact([]*nn.Param{input, head})
}
