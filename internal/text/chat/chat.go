// Package chat turns conversations into token ids through a Jinja chat template, and says which ids bear loss.
//
// A row is read into one form, whichever it was written in, and given to the template in the form that probes show it
// to read. It is rendered and tokenised once, whole, so its ids are those that the model sees when it is served. A second
// rendering has marks around each piece of the row. They show that every piece reached the text, and where.
package chat

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shoal/shoal/internal/text/tokenizer"
)

// Options are axolotl's keys of the same names. The zero value uses the model's template and trains on the assistant.
type Options struct {
	// ChatTemplate is tokenizer_default, jinja, the name of a built-in template, or tokenizer_default_fallback_ and
	// such a name. If it is empty, Jinja is used if set, and otherwise the model's template.
	ChatTemplate string
	Jinja        string         // chat_template_jinja: a template, or the path of one
	Kwargs       map[string]any // chat_template_kwargs: more variables for the template
	Date         time.Time      // the day that the template takes for today; by default the real one

	FieldMessages     string              // the column of messages; by default messages, conversations or prompt
	FieldTools        string              // the column of tools; by default tools
	FieldTraining     string              // message_field_training: the key of a message's own flag; by default weight
	PropertyMappings  map[string]string   // message_property_mappings: from the template's key to the data's
	Roles             map[string][]string // from the template's role to its names in the data
	DropSystemMessage bool
	SplitThinking     bool     // look for reasoning between any of the usual tags, not only <think>
	LeaveOut          []string // the [Kinds] of content to remove from every row; not one of axolotl's keys

	RolesToTrain  []string // by default assistant
	TrainOnInputs bool     // every role is trained
	TrainOnEOS    string   // turn (the default), all, last or none
	TrainOnEOT    string   // the same for other tokens that end a turn; by default as TrainOnEOS
	EOTTokens     []string // tokens that end a turn, besides those found in the template
}

// An Encoder encodes conversations. It is safe for concurrent use.
type Encoder struct {
	tokenizer *tokenizer.Tokenizer
	template  *template
	style     *style
	reader    *reader
	eos, eot  ending
	endings   []string        // the texts of both
	closing   string          // what follows the arguments of a turn's last call
	openings  map[gap]opening // those of ordinary rows
	usual     opening         // that of an answer to a question

	callFormat func() *callFormat // learns it once
}

// New returns an encoder for the tokenizer that was loaded from tokenizerDir, where the model's template also is.
func New(tok *tokenizer.Tokenizer, tokenizerDir string, options Options) (*Encoder, error) {
	t, err := loadTemplate(tok, tokenizerDir, &options)
	if err != nil {
		return nil, err
	}
	e := &Encoder{tokenizer: tok, template: t, style: probeStyle(t)}
	e.reader, err = newReader(&options, t, e.style)
	if err != nil {
		return nil, err
	}
	e.eos.policy, err = parsePolicy("train_on_eos", options.TrainOnEOS)
	if err != nil {
		return nil, err
	}
	e.eot.policy, err = parsePolicy("train_on_eot", cmp.Or(options.TrainOnEOT, options.TrainOnEOS))
	if err != nil {
		return nil, err
	}
	if id, ok := tok.EOS(); ok {
		e.eos.texts = []string{tok.Token(id)}
	}
	for _, text := range options.EOTTokens {
		if ids, err := tok.Append(nil, text); err != nil || len(ids) != 1 {
			return nil, fmt.Errorf("eot_tokens: %.40q is not one token; check its spelling, or add it under tokens", text)
		}
	}
	e.closing = e.after(toolExchange(callTurn()))
	e.eot.texts = slices.Concat(options.EOTTokens, e.findEndings())
	e.endings = slices.Concat(e.eot.texts, e.eos.texts)
	e.learnOpenings()
	e.callFormat = sync.OnceValue(e.learnCallFormat)
	return e, nil
}

// Template returns the Jinja text in use.
func (e *Encoder) Template() string { return e.template.source }

// An Encoding is a conversation as tokens.
type Encoding struct {
	IDs     []int32
	Trained []bool // whether each id bears loss
	// LeftOut names each kind of content that the row has and the tokens rightly lack, in words that follow "left out".
	LeftOut []string
	// Named has a bit for each field that the options name and a message has; see [Options.CheckNamed].
	Named uint

	// Columns are those of the row that were read. It is for the caller to refuse any other that has a meaning in Missed,
	// unless the encoding [Encoding.Has] its text. Columns with a meaning in Waived are left out on purpose.
	Columns        []string
	Missed, Waived Meaning

	text      string
	turns     []turn
	shown     conversation
	stretches []stretch // of its turns
}

// Has reports whether the conversation has a text, or had it until a setting or the template removed it.
func (e *Encoding) Has(text string) bool {
	return strings.Contains(e.text, text) || anySays(e.turns, text)
}

// Encode encodes the conversation in row, a JSON object.
func (e *Encoder) Encode(row []byte) (Encoding, error) {
	c, leftOut, err := e.reader.read(row)
	if err != nil {
		return Encoding{}, err
	}
	return e.encode(c, leftOut)
}

func (e *Encoder) encode(c conversation, leftOut []string) (Encoding, error) {
	text, err := e.template.render(e.style.dress(c, nil))
	if err != nil {
		return Encoding{}, e.explain(c, err)
	}
	l := locator{Encoder: e, conversation: c, text: text}
	stretches, err := l.locate()
	if err != nil {
		return Encoding{}, err
	}
	if l.forgetful {
		leftOut = append(leftOut, earlierReasoning)
	}
	ids, ends, err := e.tokenizer.Locate(text)
	if err != nil {
		return Encoding{}, err
	}
	spare := tokenizer.SpareBOS(e.tokenizer, ids)
	missed, waived := e.reader.missed(&c)
	return Encoding{
		IDs: ids[spare:], Trained: overlapping(ends, e.trainedSpans(text, stretches))[spare:], LeftOut: leftOut,
		Named: c.named, Columns: c.columns, Missed: missed, Waived: waived, text: text, turns: c.original,
		shown: c, stretches: stretches,
	}, nil
}

// overlapping reports, for tokens that end at the given offsets, which have a byte in one of the spans.
func overlapping(ends []int, spans []span) []bool {
	inside := make([]bool, len(ends))
	for _, s := range spans {
		if s.start == s.end {
			continue
		}
		first, _ := slices.BinarySearch(ends, s.start+1)
		last, _ := slices.BinarySearch(ends, s.end)
		for i := first; i < min(last+1, len(ends)); i++ {
			inside[i] = true
		}
	}
	return inside
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
