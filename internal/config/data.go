package config

import (
	"errors"
	"fmt"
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

	Type   DatasetType
	Field  string       // the column of text, for Completion and Pretrain
	Custom CustomFormat // for Custom
	Chat   chat.Options // for ChatTemplate, with the top level's chat keys folded in
}

// CustomFormat holds a type that is a map. An empty field has axolotl's default.
type CustomFormat struct {
	SystemPrompt                                           string
	FieldSystem, FieldInstruction, FieldInput, FieldOutput string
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
		datasetList(datasetsKey, &d.Datasets, Pretokenized, "The data to train on.").require().excluding(pretrainingKey),
		datasetList(pretrainingKey, &d.Datasets, Pretrain,
			"Text of which only as much is read as max_steps needs.").excluding(datasetsKey),
		datasetList(testsKey, &d.TestDatasets, Pretokenized, "Data to evaluate on, with a loss for each entry."),
		honour("val_set_size", &d.ValSetSize, countOrFraction(), "0",
			"Rows held out for evaluation: a count, or below 1 a fraction of the data."),
		honour("train_on_inputs", &d.TrainOnInputs, boolean(), "false",
			"Let prompts bear loss too, not only answers."),
		honour("sequence_len", &d.SequenceLen, integer(2, maxSize), "512",
			"The most tokens in a row."),
		honour("excess_length_strategy", &d.ExcessLengthStrategy, oneOf(Drop, Truncate, Raise), "drop",
			"What to do with a row longer than sequence_len: drop, truncate or raise."),
		honour("dataset_exact_deduplication", &d.Deduplicate, boolean(), "false",
			"Drop a row that has the tokens and labels of an earlier one."),
		honour("dataset_prepared_path", &d.DatasetPreparedPath, orEmpty(path()), "",
			"The folder that keeps tokenised rows between runs; shoal/data in the user's cache if unset."),
		honour("sample_packing", &d.SamplePacking, boolean(), "false",
			"Fill a micro-batch with as many rows as fit micro_batch_size × sequence_len tokens."),
		honour("eval_sample_packing", &d.EvalSamplePacking, boolean(), "",
			"The same for evaluation, whose loss does not depend on it; sample_packing if unset."),
		honour("shuffle_merged_datasets", &d.ShuffleMergedDatasets, boolean(), "true",
			"Shuffle the rows of all data sets together before holding any out."),
		honour("curriculum_sampling", &d.CurriculumSampling, boolean(), "false",
			"Take rows in order instead of shuffling them every epoch."),
		honour("seed", &d.Seed, integer(0, maxExact), "42",
			"Seeds shuffling, dropout and random weights."),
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
	if ds.Type != ChatTemplate {
		ds.Chat = chat.Options{}
		for _, k := range conversationKeys(&chat.Options{}) {
			d.idleIfSet(nested(key, k.Name))
		}
	}
	if f := ds.Custom; f.Format != "" && f.NoInputFormat == "" && !strings.Contains(f.Format, "{input}") {
		d.notice(nested(key, "type.format"), "as in axolotl, only rows with an input use it; set no_input_format too")
	}
	return ds
}

// datasetKeys returns the table for one entry of a list of data sets.
func datasetKeys(ds *Dataset) table {
	return slices.Concat(sourceKeys(ds), conversationKeys(&ds.Chat),
		group(NoEffect, "shoal reads data files itself", "trust_remote_code preprocess_shards"),
		group(NoEffect, "only axolotl's former sharegpt type read it", "conversation field_human field_model"),
		group(Unsupported, "sampling a data set other than by a slice in split", "shards=1 shards_idx weight=1"),
		group(Unsupported, "transforming rows with Python", "input_format input_transform"),
		group(Unsupported, "training on parts of a message", `
			message_field_training_detail split_thinking field_thinking=reasoning_content
			template_thinking_key=reasoning_content`),
		group(Unsupported, "preference and reward data", `
			field_chosen field_rejected step_separator max_completion_length train_on_last_step_only`),
		group(Unsupported, "synthetic data", "length sequence_length min_input_id max_input_id seed"),
		group(Unsupported, "distillation", "logprobs_field temperature"))
}

// sourceKeys returns the keys of an entry that say where its rows are, and of what type.
func sourceKeys(ds *Dataset) table {
	formats := choice([]spelling[string]{
		{"json", "json jsonl"}, {"csv", "csv"}, {"tsv", "tsv"}, {"parquet", "parquet"}, {"text", "text txt"},
	}, "arrow")
	return table{
		honour("path", &ds.Path, path(), "", "A local file, folder or glob, or a data set on the Hub.").require(),
		honour("ds_type", &ds.DSType, formats, "", "json, csv, tsv, parquet or text; if unset, the file decides."),
		honour("name", &ds.Name, orEmpty(text()), "", "Which of the data set's configurations."),
		honour("split", &ds.Split, text(), "",
			"A split or a slice of one, such as train[:10%]; train if unset, or test in test_datasets."),
		honourList("data_files", &ds.DataFiles, path(), "The files or globs to read within path."),
		honour("revision", &ds.Revision, text(), "", "The branch, tag or commit on the Hub."),
		honour("skip", &ds.Skip, integer(0, maxExact), "0", "Records to pass over at the start."),
		typeKey(ds),
		honour("field", &ds.Field, text(), "text", "The column of text, for completion and pretrain.").
			alias("text_column"),
	}
}

func typeKey(ds *Dataset) Key {
	types := choice([]spelling[DatasetType]{
		{Alpaca, "alpaca"}, {ChatTemplate, "chat_template"}, {Completion, "completion"},
		{InputOutput, "input_output"}, {Pretrain, "pretrain"}, {Pretokenized, "none"},
	}, `sharegpt alpaca_chat alpaca_instruct alpaca_w_system gpteacher oasst jeopardy reflection explainchoice
		concisechoice summarizetldr context_qa llama2_chat metharme pygmalion orcamini stepwise_supervised _synthetic`)
	k := honour("type", &ds.Type, types, "",
		"alpaca, chat_template, completion, input_output, pretrain, a map of formats, or none for rows of tokens.")
	readName := k.read
	k.inner = customFormatKeys(&ds.Custom)
	k.Type, k.read = "string or map", func(d *decoder, key string, n *node) error {
		if n.shape != mapping {
			return readName(d, key, n)
		}
		ds.Type = Custom
		return d.decodeBlock(key, k.inner, n)
	}
	return k
}

// customFormatKeys returns the table for a type that is a map.
func customFormatKeys(f *CustomFormat) table {
	return slices.Concat(
		table{
			honour("field_instruction", &f.FieldInstruction, verbatim(), "", "The column for {instruction}."),
			honour("field_input", &f.FieldInput, verbatim(), "", "The column for {input}."),
			honour("field_output", &f.FieldOutput, verbatim(), "", "The column of the answer, which bears the loss."),
			honour("field_system", &f.FieldSystem, verbatim(), "", "The column for {system}."),
			honour("system_prompt", &f.SystemPrompt, verbatim(), "", "The {system} of rows that have none."),
			honour("system_format", &f.SystemFormat, verbatim(), "", "What precedes the prompt if there is a {system}."),
			honour("format", &f.Format, verbatim(), "", "The prompt of a row that has an input."),
			honour("no_input_format", &f.NoInputFormat, verbatim(), "", "The prompt of a row that has none."),
		},
		group(Unsupported, "preference and reward data", `
			field_prompt field_chosen field_rejected field_completion field_label prompt_format chosen_format
			rejected_format completion_format`))
}

func (d *decoder) validateData() {
	d.Pretraining = d.IsSet(pretrainingKey)
	if d.Pretraining && d.MaxSteps == 0 && !d.problems.concern("max_steps", pretrainingKey) {
		d.fail(pretrainingKey, errors.New("set max_steps too, which says how much of it to read"))
	}
	if !d.IsSet("eval_sample_packing") {
		d.EvalSamplePacking = d.SamplePacking
	}
	d.validateChat()
}

// evaluates reports whether there is any data to evaluate on.
func (c *Config) evaluates() bool { return c.ValSetSize > 0 || len(c.TestDatasets) > 0 }
