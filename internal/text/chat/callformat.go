package chat

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

// A slot is a part of a call that varies.
type slot int

const (
	startSlot     slot = iota // nothing: the start of the calls
	endSlot                   // nothing: their end
	objectSlot                // a whole call as a JSON object
	nameSlot                  // the tool's name
	idSlot                    // the call's id
	argumentsSlot             // all arguments as a JSON object
	keySlot                   // the name of one argument
	literalSlot               // its value, in a notation that shows its type
	textSlot                  // its value as bare text
	rawSlot                   // its value as bare text whatever its type, which only the tool's schema tells
)

// A link is the template's own text between two slots.
type link struct {
	from, to slot
	text     string
}

// A callFormat is how a template writes calls. It is learnt by rendering calls of marks, and cutting the text at them.
type callFormat struct {
	links   []link // the longest first
	opening string // the text before the first call's name, without the space around it

	nameKey, argumentsKey string // in an objectSlot
	quote                 string // what stands around a text, if that is not a quotation mark
}

// The marks in a probe's call.
const (
	nameMark   = marker + "1"
	keyMark    = marker + "2"
	textMark   = marker + "text"
	numberMark = 730591826
	idMark     = "730591824" // Mistral's templates demand nine characters.
)

var textValue = jinja.NewString(textMark)

// slotMarks lists each mark before any that it starts with.
var slotMarks = []struct {
	text string
	slot slot
}{
	{nameMark, nameSlot}, {keyMark + "a", keySlot}, {keyMark + "b", keySlot}, {textMark, textSlot},
	{strconv.Itoa(numberMark), literalSlot}, {idMark, idSlot},
}

func markedCall(arguments jinja.Value) jinja.Value {
	function := with(objectOf("name", jinja.NewString(nameMark)), "arguments", arguments)
	return with(wrapFunction(function), "id", jinja.NewString(idMark))
}

func callsTurn(calls ...jinja.Value) turn {
	t := newTurn(assistant, "")
	t.calls = calls
	return t
}

// A callProbe is an answer of marked calls, as the template writes it.
type callProbe struct {
	text      string
	arguments jinja.Value // of each call
	count     int
}

// probeCallTexts returns answers that have every link between them.
func (e *Encoder) probeCallTexts() (probes []callProbe) {
	p := prober{e.template, *e.style}
	header, _, _ := strings.CutLast(p.try(toolExchange(newTurn(assistant, marker))), marker)
	number := jinja.NewInt(numberMark)
	for _, arguments := range []jinja.Value{
		jinja.NewDict(),
		with(objectOf(keyMark+"a", textValue), keyMark+"b", number),
		with(objectOf(keyMark+"a", number), keyMark+"b", textValue),
	} {
		call := markedCall(arguments)
		for _, answer := range []turn{callsTurn(call), callsTurn(call, call)} {
			text := e.answerIn(p.try(toolExchange(answer)), header)
			if shown := min(strings.Count(text, nameMark), len(answer.calls)); shown > 0 {
				probes = append(probes, callProbe{text, arguments, shown})
			}
		}
	}
	return probes
}

// learnCallFormat returns nil unless it finds a format that reads the template's own calls back.
func (e *Encoder) learnCallFormat() *callFormat {
	const hermes = "<tool_call>\n{\"name\": \"" + nameMark + "\", \"arguments\": {}}\n</tool_call>"
	probes := e.probeCallTexts()
	if len(probes) == 0 && strings.Contains(e.template.source, "<tool_call>") { // SmolLM3's only tells the model how to call.
		probes = []callProbe{{hermes, jinja.NewDict(), 1}}
	}
	f := &callFormat{}
	for _, p := range probes {
		f.learn(p.text, p.arguments)
	}
	f.tellValuesApart()
	f.allowHarmony()
	slices.SortStableFunc(f.links, func(a, b link) int { return cmp.Compare(len(b.text), len(a.text)) })
	if len(probes) == 0 || slices.ContainsFunc(probes, f.misreads) {
		return nil
	}
	return f
}

func (f *callFormat) misreads(p callProbe) bool {
	reader := Calls{format: f, tools: map[string]jinja.Value{nameMark: jinja.None()}}
	calls, _ := reader.parse(p.text)
	return !slices.Equal(calls, slices.Repeat([]Call{{nameMark, toJSON(p.arguments)}}, p.count))
}

// allowHarmony adds the other ways in which gpt-oss heads a call: its channel may come before the tool's name.
func (f *callFormat) allowHarmony() {
	const recipient = "to=functions."
	if !strings.HasSuffix(f.opening, recipient) {
		return
	}
	f.opening = recipient
	f.links = append(f.links, link{startSlot, nameSlot, recipient})
	for _, channel := range []string{"", "<|channel|>commentary"} {
		for _, kind := range []string{"", "json", "<|constrain|>json"} {
			f.links = append(f.links, link{nameSlot, argumentsSlot, channel + kind + "<|message|>"})
		}
	}
}

// answerIn returns what the model would write of a rendering: after the header of an answer and any empty reasoning, and
// before the turn's ending.
func (e *Encoder) answerIn(text, header string) string {
	text = text[sharedStart(text, header):]
	if _, rest, found := strings.Cut(text, thinkClose); found {
		text = rest
	}
	last := max(0, strings.LastIndex(text, nameMark))
	if length, ended := firstOf(text[last:], e.endings); ended {
		text = text[:last+length]
	}
	return text
}

// learn adds the links in the text of some marked calls, each of which has those arguments.
func (f *callFormat) learn(text string, arguments jinja.Value) {
	from, start := startSlot, 0
	add := func(to slot, end int) {
		if l := (link{from, to, text[start:end]}); !slices.Contains(f.links, l) {
			f.links = append(f.links, l)
		}
	}
	for at := 0; at < len(text); {
		to, length := f.slotAt(text[at:], arguments)
		if length == 0 {
			at++
			continue
		}
		add(to, at)
		at += length
		from, start = to, at
	}
	add(endSlot, len(text))
	before, _, _ := strings.Cut(text, nameMark)
	f.opening = strings.TrimSpace(before)
}

// slotAt returns the slot that a marked text starts with, and its length, which is 0 if there is none.
func (f *callFormat) slotAt(text string, arguments jinja.Value) (slot, int) {
	if text[0] == '{' || text[0] == '"' || text[0] == '\'' {
		v, rest, ok := readLiteral(text, "")
		length := len(text) - len(rest)
		switch {
		case !ok:
		case v.IsDict() && f.isCall(v, arguments):
			return objectSlot, length
		case v.IsDict() && v.Equals(arguments):
			return argumentsSlot, length
		case v.Equals(textValue):
			return literalSlot, length
		}
	}
	for _, m := range slotMarks {
		if strings.HasPrefix(text, m.text) {
			return m.slot, len(m.text)
		}
	}
	return startSlot, 0
}

// isCall reports whether an object is a whole marked call, and if so notes its keys.
func (f *callFormat) isCall(object, arguments jinja.Value) bool {
	keyOf := func(want jinja.Value) (string, bool) {
		keys := object.AsDict().Keys
		i := slices.IndexFunc(keys, func(key string) bool { return get(object, key).Equals(want) })
		if i < 0 {
			return "", false
		}
		return keys[i], true
	}
	name, hasName := keyOf(jinja.NewString(nameMark))
	values, hasValues := keyOf(arguments)
	if !hasValues {
		values, hasValues = keyOf(jinja.NewString(toJSON(arguments)))
	}
	if hasName && hasValues {
		f.nameKey, f.argumentsKey = name, values
	}
	return hasName && hasValues
}

// tellValuesApart compares what comes before a text with what comes before a number.
func (f *callFormat) tellValuesApart() {
	text := slices.IndexFunc(f.links, func(l link) bool { return l.to == textSlot })
	number := slices.IndexFunc(f.links, func(l link) bool { return l.to == literalSlot })
	if text < 0 || number < 0 {
		return
	}
	quote, isQuoted := strings.CutPrefix(f.links[text].text, f.links[number].text)
	if !isQuoted {
		return
	}
	f.quote = quote
	merge := func(s *slot) {
		if quote == "" && (*s == textSlot || *s == literalSlot) {
			*s = rawSlot
		}
	}
	for i := range f.links {
		merge(&f.links[i].from)
		merge(&f.links[i].to)
	}
}
