package dataset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"runtime"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/data/corpus"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/internal/text/chat"
)

// A Spec says which rows to load.
type Spec struct {
	Sources       []Source // datasets or pretraining_dataset, concatenated in order
	Tests         []Source // test_datasets, each kept apart
	Kind          Kind
	Ask           Asking
	Columns       []string // of numbers, that every row must have
	SequenceLen   int      // the most tokens in a document
	ModelLimit    bool     // SequenceLen is the model's limit, as the user has set none
	PieceLen      int      // the length to which a text is divided, if that is less than SequenceLen
	VocabSize     int      // the model's; every id and label must be below it
	Excess        Excess
	TrainOnInputs bool
	Deduplicate   bool    // drop a row with the ids and labels of an earlier one in Sources, or in the same test set
	Limit         Limit   // where to stop reading Sources; see [Batching.Limit]
	ShuffleMerged bool    // shuffle all rows before the split
	InOrder       bool    // put the training rows back in file order after it
	ValSetSize    float64 // a fraction of the rows if below 1, else their number
	Seed          int64
	Threads       int // 0 means all cores

	// LoadTokenizer is called at most once, and only if rows of text are not in the cache. For a chat
	// template it must return a *tokenizer.Tokenizer.
	LoadTokenizer func() (Tokenizer, error)
	// TokenizerDir is the folder of the tokenizer's files and chat template, whose content is part of the cache's key.
	// It may be empty only if LoadTokenizer is nil, or else nothing is cached.
	TokenizerDir string
	// TokenizerEdits spells out, in any fixed way, whatever LoadTokenizer changes after reading those files, such as
	// added tokens. It is part of the key too.
	TokenizerEdits string
	// CacheDir is where tokenised rows are kept between runs: dataset_prepared_path, or the user's cache. If it is
	// empty or cannot be written, they are held in memory.
	CacheDir string

	// Hub connects downloads to their surroundings. Its Notice also hears of trouble with the cache.
	Hub hub.Options
}

// Asking says which rows keep their [Query], if they have an answer. Rows of the kind [Prompts] always do.
type Asking int

// The choices.
const (
	AskNone    Asking = iota
	AskHeldOut        // the validation rows and the test sets, or the training rows if there are neither
	AskAll
)

// asks reports whether the rows of a source keep their questions, given whether they are wanted.
func (s *Spec) asks(source Source, wanted bool) bool {
	classified := labelsOwnToken(s.Kind)
	return s.Kind == Prompts || wanted && !classified && source.Type != Pretrain && s.LoadTokenizer != nil
}

// A Source is one entry of the config's datasets, test_datasets or pretraining_dataset.
type Source struct {
	Path      string   // a local file, folder or glob, or a Hub data set
	Format    string   // ds_type: json, jsonl, csv, tsv, parquet or text; empty goes by the file's name and content
	Name      string   // which of the data set's configurations
	Split     string   // such as "train[:10%]+test"; empty means "train", or "test" for a test set
	DataFiles []string // files or globs within Path
	Revision  string   // a branch, tag or commit on the Hub
	Skip      int      // records to pass over at the start
	Lines     []byte   // unless nil, the records themselves, a JSON object on each line; Path only names them

	Type   string       // one of the constants [Alpaca] to [Stepwise], or empty for pretokenized rows
	Field  string       // the text column of types completion and pretrain; empty means "text"
	Custom CustomFormat // for type [Custom]
	Chat   chat.Options // for type [ChatTemplate]; Spec.TrainOnInputs sets its TrainOnInputs too

	Transform Transform // unless nil, the records pass through it first

	Answers AnswerFormat // for Pairs, RatedPairs and Verdicts, which may be conversations with no type too
	Steps   StepFormat
	Top     TopFormat

	SkipUnusable  bool     // drop an example from which nothing could be learnt, and do not fail
	IgnoreColumns []string // left out on purpose: rows are read as if they lacked these
}

// Records yields records that are each valid until the next, and ends after any error.
type Records = iter.Seq2[corpus.Record, error]

// A Transform makes other records of those that are read.
type Transform func(context.Context, Records) Records

// The values of [Source.Type].
const (
	Alpaca       = "alpaca"
	ChatTemplate = "chat_template"
	Completion   = "completion"
	Custom       = "custom" // in a config, a type that is a map
	InputOutput  = "input_output"
	Pretrain     = "pretrain"
	Stepwise     = "stepwise_supervised"
)

// A CustomFormat makes a prompt of a row's columns. An empty field takes the default in its comment.
type CustomFormat struct {
	SystemPrompt     string // for rows without one of their own
	FieldSystem      string // "system"
	FieldInstruction string // "instruction"
	FieldInput       string // "input"
	FieldOutput      string // "output"
	FieldHistory     string // "history"
	SystemFormat     string // "{system}"
	Format           string // "{instruction} {input} "
	NoInputFormat    string // "{instruction} "
}

// A Limit ends reading as soon as there is enough to train on. The zero value reads everything.
type Limit struct {
	Rows int
	// PackedLen, unless it is 0, asks for the tokens that would fill that many Rows instead: each with PackedLen tokens, or
	// with as many as the longest row has if that is more.
	PackedLen int
}

// Excess says what becomes of a row longer than the sequence length. The zero value is [Drop], but refuses a data set that
// would lose most of its rows.
type Excess string

// The values of excess_length_strategy.
const (
	Drop     Excess = "drop"
	Truncate Excess = "truncate"
	Raise    Excess = "raise"
)

func (s *Spec) check() error {
	switch size := s.ValSetSize; {
	case len(s.Sources) == 0:
		return errors.New("datasets is empty; list at least one file")
	case s.SequenceLen < minTokens || s.SequenceLen > MaxSequenceLen:
		return fmt.Errorf("sequence_len is %d; it must be from %d to %d", s.SequenceLen, minTokens, MaxSequenceLen)
	case s.Excess != "" && s.Excess != Drop && s.Excess != Truncate && s.Excess != Raise:
		return fmt.Errorf("excess_length_strategy is %q; use drop, truncate or raise", s.Excess)
	case !(size >= 0) || size > 1 && size != math.Trunc(size):
		return fmt.Errorf("val_set_size is %v; give a fraction below 1 or a whole number of rows", size)
	}
	return nil
}

func (s *Spec) pieceLen() int { return min(cmp.Or(s.PieceLen, s.SequenceLen), s.SequenceLen) }

// limitName names the most tokens in a row, and where that comes from.
func (s *Spec) limitName() string {
	if s.ModelLimit {
		return fmt.Sprintf("the model's limit of %d", s.SequenceLen)
	}
	return fmt.Sprintf("sequence_len %d", s.SequenceLen)
}

// longerLimit says how to allow longer rows.
func (s *Spec) longerLimit() string {
	if s.ModelLimit {
		return "use a model with a longer context or set sequence_len"
	}
	return "raise sequence_len"
}

func (s *Spec) threads() int { return cmp.Or(max(s.Threads, 0), runtime.GOMAXPROCS(0)) }

func (s *Spec) notice(format string, args ...any) {
	if s.Hub.Notice != nil {
		s.Hub.Notice(fmt.Sprintf(format, args...))
	}
}

// name tells the source from others that have its path.
func (s Source) name() string {
	details := slices.DeleteFunc(append([]string{s.Name, s.Split}, s.DataFiles...), func(d string) bool { return d == "" })
	if len(details) == 0 {
		return s.Path
	}
	return fmt.Sprintf("%s (%s)", s.Path, strings.Join(details, ", "))
}

func (s Source) check(k Kind) error {
	if err := s.checkSuits(k); err != nil {
		return err
	}
	if s.Field != "" && s.Type != Completion && s.Type != Pretrain {
		return errors.New("field applies only to types completion and pretrain; set one of them or remove field")
	}
	switch s.Type {
	case "", Alpaca, ChatTemplate, Completion, InputOutput, Pretrain, Stepwise:
		return nil
	case Custom:
		return cmp.Or(s.Custom.withDefaults().check(), s.Answers.check())
	}
	return fmt.Errorf("type %q is not supported; use alpaca, chat_template, completion, input_output, pretrain, "+
		"a map of fields and formats, or none for pretokenized rows", s.Type)
}
