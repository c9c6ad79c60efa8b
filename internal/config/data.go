package config

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/text/chat"
)

// The keys that list data sets.
const (
	datasetsKey    = "datasets"
	testsKey       = "test_datasets"
	pretrainingKey = "pretraining_dataset"
)

// UsualSequenceLen is a [Config]'s SequenceLen if sequence_len is not set. Then it is no limit on rows: it is the length to
// which texts are divided, and the least room that a pack has for a row.
const UsualSequenceLen = 512

// Dataset is one entry of datasets, test_datasets or pretraining_dataset.
type Dataset struct {
	Path      string
	DSType    string // empty to go by the file
	Name      string
	Split     string // empty for the usual one
	DataFiles []string
	Revision  string
	Skip      int
	Rows      Rows // unless nil, they stand in for whatever Path names

	// Transform is a Python function, as module.name, which makes the rows of GRPO from those that are read. Type is then empty.
	Transform string

	Type   DatasetType
	Field  string       // the column of text, for Completion and Pretrain
	Custom CustomFormat // for Custom
	Chat   chat.Options // for ChatTemplate, with the top level's chat keys folded in

	Answers AnswerFormat
	Steps   StepFormat
	Top     TopFormat

	SkipUnusable  bool
	IgnoreColumns []string
}

// CustomFormat holds a type that is a map. An empty field has axolotl's default.
type CustomFormat struct {
	SystemPrompt                                           string
	FieldSystem, FieldInstruction, FieldInput, FieldOutput string
	FieldHistory                                           string
	SystemFormat, Format, NoInputFormat                    string
}

// DatasetType says how a data set's rows become tokens.
type DatasetType string

// The types of data set.
const (
	Pretokenized DatasetType = ""
	Alpaca       DatasetType = "alpaca"
	ChatTemplate DatasetType = "chat_template"
	Completion   DatasetType = "completion"
	Custom       DatasetType = "custom"
	InputOutput  DatasetType = "input_output"
	Pretrain     DatasetType = "pretrain"
	Stepwise     DatasetType = "stepwise_supervised"
)

// ExcessLength says what happens to a row of more than sequence_len tokens.
type ExcessLength string

// The ways to treat a row that is too long.
const (
	Drop     ExcessLength = "drop"
	Truncate ExcessLength = "truncate"
	Raise    ExcessLength = "raise"
)

func (d *decoder) dataKeys() table {
	return table{
		datasetList(datasetsKey, &d.Datasets, Pretokenized, "The data sets to train on.").require().excluding(pretrainingKey),
		datasetList(pretrainingKey, &d.Datasets, Pretrain,
			"A large text corpus to train on. shoal reads only as much of it as max_steps needs.").excluding(datasetsKey),
		datasetList(testsKey, &d.TestDatasets, Pretokenized, "Data sets to evaluate on. Each is reported with its own loss."),
		honour("val_set_size", &d.ValSetSize, countOrFraction, "0",
			"The number of rows to hold out for evaluation. A value below 1 is a fraction of the data."),
		honour("train_on_inputs", &d.TrainOnInputs, boolean, "false",
			"Compute the loss on the prompts as well as on the answers."),
		honour("sequence_len", &d.SequenceLen, integer(2, maxSize), "",
			"The maximum length of a row, in tokens. By default rows may be as long as the model allows, "+
				"and a text that must be divided is cut into rows of 512."),
		honour("excess_length_strategy", &d.ExcessLengthStrategy, oneOf(Drop, Truncate, Raise), "drop",
			"What to do with a row longer than sequence_len: drop, truncate, or raise (stop with an error). "+
				"Unless this is set, it is an error to drop most rows of a data set."),
		honour("dataset_exact_deduplication", &d.Deduplicate, boolean, "false",
			"Drop each row that has the same tokens and labels as an earlier one."),
		honour("dataset_prepared_path", &d.DatasetPreparedPath, orEmpty(path), "",
			"The folder in which tokenized rows are cached. The default is shoal/data in your cache folder."),
		honour("sample_packing", &d.SamplePacking, boolean, "false",
			"Fill each micro-batch with as many rows as fit in micro_batch_size × sequence_len tokens."),
		honour("eval_sample_packing", &d.EvalSamplePacking, boolean, "",
			"Pack the rows of an evaluation, which does not change its loss. The default is sample_packing."),
		honour("shuffle_merged_datasets", &d.ShuffleMergedDatasets, boolean, "true",
			"Shuffle the rows of all data sets together once, before val_set_size holds some out."),
		honour("curriculum_sampling", &d.CurriculumSampling, boolean, "false",
			"Take the rows in file order instead of shuffling them."),
		honour("seed", &d.Seed, integer(0, maxExact), "42",
			"The random seed for shuffling, dropout, random weights and sampling."),
	}
}

// datasetList returns a key that lists data sets, which are of the usual type unless they name another.
func datasetList(name string, field *[]Dataset, usual DatasetType, doc string) Key {
	read := func(d *decoder, key string, n *node) error {
		items := n.items
		switch {
		case n.shape == mapping:
			items = []*node{n}
		case n.shape == scalar && usual == Pretrain:
			items = []*node{{shape: mapping, at: n.at, entries: []entry{{"path", n.at, n}}}}
		case n.shape == scalar:
			return errExpected("a list whose entries start with `- path:`", n)
		case len(items) == 0 && name != testsKey:
			return errors.New("the list is empty; add an entry that starts with `- path:`")
		}
		for i, item := range items {
			*field = append(*field, d.decodeDataset(indexed(key, i), usual, item))
		}
		return nil
	}
	return Key{Name: name, Type: "list", Doc: doc, inner: datasetKeys(new(Dataset)), read: read}
}

func indexed(key string, i int) string { return fmt.Sprintf("%s[%d]", key, i) }

func (d *decoder) decodeDataset(key string, usual DatasetType, n *node) Dataset {
	ds := Dataset{Type: usual}
	d.places[key] = n.at
	if n.shape != mapping {
		d.fail(key, errExpected("a map such as `path: data.jsonl`", n))
		return ds
	}
	d.decodeMap(key, datasetKeys(&ds), n.entries)
	if ds.Type != Completion && ds.Type != Pretrain {
		ds.Field = ""
		d.idleIfSet(nested(key, "field"))
	}
	if f := ds.Custom; f.Format != "" && f.NoInputFormat == "" && !strings.Contains(f.Format, "{input}") {
		d.notice(nested(key, "type.format"),
			"as in axolotl, this format applies only to rows that have an input; set no_input_format for the others")
	}
	return ds
}

// datasetKeys returns the table for one entry of a list of data sets.
func datasetKeys(ds *Dataset) table {
	return slices.Concat(sourceKeys(ds), conversationKeys(&ds.Chat), exampleKeys(ds),
		group(NoEffect,
			"it tunes Python's data loading, and shoal reads the files itself", "trust_remote_code preprocess_shards"),
		group(NoEffect, "it belongs to the sharegpt type, which axolotl has removed", "conversation field_human field_model"),
		group(NoEffect, "shoal finds the field in which the chat template looks for reasoning", "template_thinking_key"),
		group(Unsupported,
			"sharding or weighting a data set (a slice in split takes a part of one)", "shards=1 shards_idx weight=1"),
		group(Unsupported, "transforming rows through these keys (with GRPO, type may name a Python function)",
			"input_format input_transform"),
		group(Unsupported, "training on only parts of a message", "message_field_training_detail"),
		group(Unsupported, "generating random rows", `
			length sequence_length min_input_id max_input_id seed min_turns max_turns min_turn_length input_fraction`))
}

// sourceKeys returns the keys of an entry that say where its rows are, and of what type.
func sourceKeys(ds *Dataset) table {
	formats := choice([]spelling[string]{
		{"json", "json jsonl"}, {"csv", "csv"}, {"tsv", "tsv"}, {"parquet", "parquet"}, {"text", "text txt"},
	}, "arrow")
	return table{
		honour("path", &ds.Path, path, "", "A local file, folder or glob, or a data set on the Hub.").require(),
		honour("ds_type", &ds.DSType, formats, "",
			"The files' format: json, csv, tsv, parquet or text. By default it is detected."),
		honour("name", &ds.Name, orEmpty(text), "", "The configuration (subset) to read, if there are several."),
		honour("split", &ds.Split, text, "",
			"The split to read, or a slice such as train[:10%]. The default is train, or test in test_datasets."),
		honourList("data_files", &ds.DataFiles, path, "The files or globs to read within path."),
		honour("revision", &ds.Revision, text, "", "The branch, tag or commit on the Hub."),
		honour("skip", &ds.Skip, integer(0, maxExact), "0", "The number of records to skip at the start."),
		typeKey(ds),
		honour("field", &ds.Field, text, "text", "The column with the text, for types completion and pretrain.").
			alias("text_column"),
		honourList("ignore_columns", &ds.IgnoreColumns, verbatim,
			"Columns to leave out on purpose. Without this, it is an error to lose one such as context or reasoning."),
	}
}

// lackingTypes are those of axolotl that are refused.
const lackingTypes = `sharegpt alpaca_chat alpaca_instruct alpaca_w_system gpteacher oasst jeopardy reflection explainchoice
	concisechoice summarizetldr context_qa llama2_chat metharme pygmalion orcamini zephyr.nectar _synthetic`

func datasetTypes() kind[DatasetType] {
	return choice([]spelling[DatasetType]{
		{Alpaca, "alpaca"}, {ChatTemplate, "chat_template " + strings.Join(variantNames(), " ")}, {Completion, "completion"},
		{InputOutput, "input_output"}, {Pretrain, "pretrain"}, {Stepwise, "stepwise_supervised"},
		{Pretokenized, "none passthrough passthrough.default"},
	}, lackingTypes)
}

func typeKey(ds *Dataset) Key {
	k := honour("type", &ds.Type, datasetTypes(), "",
		"alpaca, chat_template, completion, input_output, pretrain, a map with your own format, or none for token ids. "+
			"docs/preference-data.md has those for other objectives. With GRPO, it may name a Python transform as module.function.")
	readName := k.read
	k.inner = slices.Concat(customFormatKeys(&ds.Custom), customAnswerKeys(&ds.Answers))
	k.Type, k.read = "string or map", func(d *decoder, key string, n *node) error {
		if name := strings.TrimSpace(n.text); isTransform(name) {
			ds.Transform = name
			return nil
		}
		if n.shape != mapping {
			ds.useVariant(strings.ToLower(strings.TrimSpace(n.text)))
			return readName(d, key, n)
		}
		ds.Type = Custom
		return d.decodeBlock(key, k.inner, n)
	}
	return k
}

// customFormatKeys returns the table for a type that is a map.
func customFormatKeys(f *CustomFormat) table {
	return table{
		honour("field_instruction", &f.FieldInstruction, verbatim, "", "The column that fills {instruction}."),
		honour("field_input", &f.FieldInput, verbatim, "", "The column that fills {input}."),
		honour("field_output", &f.FieldOutput, verbatim, "", "The column with the answer to train on."),
		honour("field_system", &f.FieldSystem, verbatim, "", "The column that fills {system}."),
		honour("field_history", &f.FieldHistory, verbatim, "", "The column with earlier questions and their answers."),
		honour("system_prompt", &f.SystemPrompt, verbatim, "", "The text for {system} in rows that lack one."),
		honour("system_format", &f.SystemFormat, verbatim, "", "The text before the prompt, if there is a system prompt."),
		honour("format", &f.Format, verbatim, "", "The prompt for a row that has an input."),
		honour("no_input_format", &f.NoInputFormat, verbatim, "", "The prompt for a row that has no input."),
	}
}

func (d *decoder) validateData() {
	d.Pretraining = d.IsSet(pretrainingKey)
	if d.Pretraining && d.MaxSteps == 0 && !d.problems.concern("max_steps", pretrainingKey) {
		d.fail(pretrainingKey, errors.New("set max_steps too, since that decides how much of this data set is read"))
	}
	if !d.IsSet("sequence_len") {
		d.SequenceLen = UsualSequenceLen
	}
	if !d.IsSet("eval_sample_packing") {
		d.EvalSamplePacking = d.SamplePacking
	}
	d.eachDataset(d.validateExamples)
	d.validateChat()
}

func (d *decoder) eachDataset(visit func(key string, ds *Dataset)) {
	key := datasetsKey
	if d.Pretraining {
		key = pretrainingKey
	}
	for i := range d.Datasets {
		visit(indexed(key, i), &d.Datasets[i])
	}
	for i := range d.TestDatasets {
		visit(indexed(testsKey, i), &d.TestDatasets[i])
	}
}

// Truncating returns a copy of c that is as if sequence_len were set to length, and excess_length_strategy to truncate.
func (c *Config) Truncating(length int) *Config {
	changed := *c
	changed.SequenceLen, changed.ExcessLengthStrategy, changed.places = length, Truncate, maps.Clone(c.places)
	for _, key := range []string{"sequence_len", "excess_length_strategy"} {
		changed.places[key] = c.placeOf(key)
	}
	return &changed
}

// evaluates reports whether there is any data to evaluate on.
func (c *Config) evaluates() bool { return c.ValSetSize > 0 || len(c.TestDatasets) > 0 }

// Rows is a data set that a program holds in memory: a JSON object on each line.
type Rows []byte

// String tells one set of rows from another without showing them.
func (r Rows) String() string {
	if r == nil {
		return "none"
	}
	return fmt.Sprintf("%d bytes with checksum %.8x", len(r), sha256.Sum256(r))
}

// WithRows returns a copy of c in which each data set with that path has the rows.
func (c *Config) WithRows(name string, rows Rows) (*Config, error) {
	expanded, err := path.parse(literal(name))
	if err != nil {
		return nil, c.Errorf(datasetsKey, "the path of the rows: %w", err)
	}
	changed := *c
	changed.Datasets, changed.TestDatasets = slices.Clone(c.Datasets), slices.Clone(c.TestDatasets)
	var paths []string
	for _, list := range [][]Dataset{changed.Datasets, changed.TestDatasets} {
		for i := range list {
			paths = append(paths, list[i].Path)
			if list[i].Path == expanded {
				list[i].Rows = rows
			}
		}
	}
	if !slices.Contains(paths, expanded) {
		return nil, c.Errorf("", "no data set has the path %s; the paths are %s", printable(name), strings.Join(paths, ", "))
	}
	return &changed, nil
}
