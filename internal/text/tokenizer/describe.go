package tokenizer

import (
	"cmp"
	"maps"
	"slices"
)

// A Description is what another engine needs in order to encode as a Tokenizer does.
type Description struct {
	// Splits has a pattern for each step that cuts text into words. A step that no pattern describes has its type.
	Splits []string
	// ByteLevel says that tokens spell bytes, and SpaceMarks that they spell characters, with "▁" for a space.
	ByteLevel, SpaceMarks bool
	// Prefix says which runs of text between added tokens get a space before them: "always", "first" or "never".
	Prefix string
	// Normalizers lists the other ways in which text is changed, such as "NFC".
	Normalizers  []string
	IgnoreMerges bool
	// Merges has the ids of each merge's left part, right part and result. Earlier ones apply first.
	Merges  [][3]int32
	Kinds   []Kind // by id
	Unknown int32  // or -1
	// Stripping has each added token, with whether it swallows the white space after it.
	Stripping map[string]bool
}

// Kind says how a token comes to be in an encoding.
type Kind uint8

// The kinds.
const (
	Missing Kind = iota // no token has the id
	Merged
	Fallback // stands for a byte of a character that the vocabulary lacks
	Added
	Special
)

// GPT2Split is the pattern with which a ByteLevel step splits.
const GPT2Split = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// Describe describes the tokenizer.
func (t *Tokenizer) Describe() Description {
	d := Description{Prefix: "never", IgnoreMerges: t.model.ignoreMerges, Unknown: none, Stripping: t.stripping}
	for _, step := range t.steps {
		d.addStep(step)
	}
	merges := t.model.merges
	byRank := func(a, b pair) int { return cmp.Compare(merges[a].rank, merges[b].rank) }
	for _, p := range slices.SortedFunc(maps.Keys(merges), byRank) {
		d.Merges = append(d.Merges, [3]int32{p.left, p.right, merges[p].id})
	}
	d.Kinds = make([]Kind, t.Size())
	for id := range int32(t.Size()) {
		switch special, added := t.special[id]; {
		case special:
			d.Kinds[id] = Special
		case added:
			d.Kinds[id] = Added
		case t.has(id):
			d.Kinds[id] = Merged
		}
	}
	for _, id := range t.model.bytes {
		d.Kinds[id] = Fallback
	}
	if name := t.model.unknown; name != nil {
		if id, ok := t.model.vocab[*name]; ok {
			d.Unknown = id
		}
	}
	return d
}

func (d *Description) addStep(c *component) {
	isOn := func(option *bool) bool { return option == nil || *option }
	ofSpaces := c.Pattern.String != nil && *c.Pattern.String == " "
	switch {
	case c.Type == "ByteLevel" && !isOn(c.AddPrefixSpace):
		d.ByteLevel = true
		if isOn(c.UseRegex) {
			d.Splits = append(d.Splits, GPT2Split)
		}
	case c.Type == "Digits" && c.IndividualDigits:
		d.Splits = append(d.Splits, `\p{N}`)
	case c.Type == "Split" && ofSpaces && d.SpaceMarks: // none is left to split at
	case c.Type == "Split" && c.Pattern.Regex != nil && (c.Behavior == "Isolated" || c.Behavior == "Removed" && c.Invert):
		d.Splits = append(d.Splits, *c.Pattern.Regex)
	case c.Type == "Replace" && ofSpaces && c.Content == spaceMark:
		d.SpaceMarks = true
	case c.Type == "Prepend" && c.Prepend == spaceMark:
		d.Prefix = "always"
	case c.Type == "Metaspace" && c.Replacement == spaceMark && !isOn(c.Split):
		d.SpaceMarks = true
		if isOn(c.AddPrefixSpace) {
			d.Prefix = cmp.Or(c.PrependScheme, "always")
		}
	case slices.Contains([]string{"NFC", "NFD", "NFKC", "NFKD"}, c.Type):
		d.Normalizers = append(d.Normalizers, c.Type)
	default:
		d.Splits = append(d.Splits, c.Type)
	}
}
