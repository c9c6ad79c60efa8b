package assemble

import (
	"slices"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/format/pyjson"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/tensor"
)

// headOf returns the head that an objective trains.
func headOf(o config.Objective) family.Head {
	switch o.Rows() {
	case objective.RatedPairs:
		return family.Head{Kind: family.SequenceClassifier, Classes: o.Classes}
	case objective.Steps:
		return family.Head{Kind: family.TokenClassifier, Classes: o.Classes}
	default:
		return family.Head{}
	}
}

// checkHead refuses a base model that is a classifier, unless that very classifier is asked for.
func (f *Files) checkHead(s Spec) error {
	stored, wanted := f.Published.Head, s.Head
	switch {
	case !stored.IsClassifier() || stored == wanted:
		return nil
	case !wanted.IsClassifier():
		return s.Keys.Errorf("base_model", "%s is a classifier (%s), and cannot predict tokens; "+
			"use a language model, or to train this one further, set %s: true", s.BaseModel, stored.Kind.Task(), stored.Kind.Key())
	case stored.Kind != wanted.Kind:
		return s.Keys.Errorf(wanted.Kind.Key(), "%s is another kind of classifier (%s); "+
			"set %s instead, or start from a language model", s.BaseModel, stored.Kind.Task(), stored.Kind.Key())
	}
	return s.Keys.Errorf("num_labels", "it is %d, but the head of %s has %d; "+
		"make them agree, or start from a language model", wanted.Classes, s.BaseModel, stored.Classes)
}

// HasNewHead reports whether the model is a classifier whose head is not in the base model's files.
func (m *Model) HasNewHead() bool { return m.Head != m.Published.Head }

// CheckWrites returns an error unless the model can write text, which the named command needs.
func (m *Model) CheckWrites(command string) error {
	if !m.Head.IsClassifier() {
		return nil
	}
	return m.Spec.Keys.Errorf(m.Head.Kind.Key(), "the model is a classifier, which gives scores and no text, so %s cannot "+
		"use it; measure it with `shoal evaluate`, or load it with AutoModelFor%s", command, m.Head.Kind.Task())
}

func (m *Model) remarkOnHead(at site.Site) {
	remark := func(format string, args ...any) {
		at.Notice(m.Spec.Keys.Errorf(m.Head.Kind.Key(), format, args...).Error())
	}
	if !m.HasClass() {
		remark("transformers has no AutoModelFor%s for this model_type; the model trains all the same, and is saved "+
			"under the names that such a class would have", m.Head.Kind.Task())
	}
	pad, found := m.Padding()
	if !found {
		return
	}
	if pad.isNew {
		remark("the saved tokenizer pads with %.40q, since transformers scores the last token that is not padding, and the "+
			"tokenizer had no padding token that never ends a row", pad.Token)
	}
	config, _ := pyjson.Parse(m.Config(tensor.Float32)) // it has just been encoded
	if m.Adapter != nil && !slices.Equal(idsIn(config, family.PadField), []int32{pad.ID}) {
		remark("an adapter has no config.json, so before PEFT loads it, give the base model num_labels=%d and %s=%d",
			m.Head.Classes, family.PadField, pad.ID)
	}
}
