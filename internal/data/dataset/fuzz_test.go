package dataset

import (
	"bytes"
	"encoding/json/jsontext"
	"testing"
)

func FuzzExamples(f *testing.F) {
	for _, c := range answerCases {
		f.Add([]byte(c.row))
	}
	f.Add([]byte(`{"prompt": "p", "completions": ["a", "b"], "labels": [true, 0]}`))
	f.Add([]byte(`{` + talking + `, "logprobs": [null, [-1, -2], [{"token": "token_id:9", "logprob": 0}]], "target_token_ids": [[], [1, 2], []]}`))
	type reader struct {
		*converter
		format
	}
	var readers []reader
	for kind, types := range map[Kind][]string{
		Pairs: {"", ChatTemplate, Custom}, RatedPairs: {""}, Verdicts: {"", Custom}, Steps: {Stepwise}, TopTokens: {ChatTemplate},
		Prompts: {"", ChatTemplate, Alpaca},
	} {
		for _, name := range types {
			spec, _ := exampleSpec(f, kind, name, "")
			spec.SequenceLen, spec.Excess = 30, Truncate
			format, err := newFormat(spec.Sources[0], &spec)
			if err != nil {
				f.Fatal(err)
			}
			readers = append(readers, reader{newConverter(&input{Source: spec.Sources[0], asked: true}, &spec), format})
		}
	}
	f.Fuzz(func(t *testing.T, object []byte) {
		if v := jsontext.Value(object); v.Kind() != '{' || !v.IsValid() {
			return
		}
		for _, r := range readers {
			r.block = new(block)
			_ = r.convert(bytes.TrimSpace(object), r.format)
			for _, d := range r.rows {
				isPair := r.spec.Kind == Pairs || r.spec.Kind == RatedPairs
				sound := d.firstLabels > 0 && (d.labels > d.firstLabels) == isPair && int(d.longestDocument()) <= r.spec.SequenceLen
				if r.spec.Kind == Prompts {
					sound = d.labels == 0 && d.note != nil && int(d.tokens) == d.length && d.length <= r.spec.SequenceLen
				}
				if d.fate == kept && !sound {
					t.Errorf("kept a row of %s with the size %+v", r.spec.Kind, d.size)
				}
			}
		}
	})
}
