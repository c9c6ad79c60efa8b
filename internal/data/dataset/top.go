package dataset

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// topIDsColumn has the ids for a column that lists bare log-probabilities.
const topIDsColumn = "target_token_ids"

// A TopFormat says where a row has a teacher's likeliest tokens.
type TopFormat struct {
	Field       string  // empty means "logprobs"
	Temperature float64 // at which the teacher gave them; 0 means 1
}

func (f TopFormat) column() string { return cmp.Or(f.Field, "logprobs") }

// addTopTokens adds a conversation with the teacher's guesses at each of its labels.
func (c *converter) addTopTokens(d document) error {
	listed, err := c.readGuesses()
	if err != nil {
		return err
	}
	guesses, err := c.placeGuesses(d, listed)
	if err != nil {
		return err
	}
	width, unguessed := 0, false
	for t, label := range d.labels {
		if t == 0 || len(guesses[t]) == 0 {
			d.labels[t] = Ignore
			unguessed = unguessed || t > 0 && label != Ignore
		} else if label != Ignore {
			width = max(width, len(guesses[t]))
		}
	}
	if unguessed {
		c.leftOut = append(c.leftOut, "the loss of tokens that have no log-probabilities")
	}
	e := example{documents: []document{d}}
	for t, label := range d.labels {
		if label == Ignore {
			continue
		}
		for k := range width {
			g := TopToken{LogProb: float32(math.Inf(-1))}
			if k < len(guesses[t]) {
				g = guesses[t][k]
			}
			e.topIDs, e.topLogProbs = append(e.topIDs, g.ID), append(e.topLogProbs, g.LogProb)
		}
	}
	return c.addExample(e)
}

// placeGuesses returns the guesses at each token of a document. A list has an entry for each label, or else for each of the
// last tokens. If the tokens agree better with that, it stops at the last label, which the template may put more after, or just
// before it, since a server may not report the token that it stopped at.
func (c *converter) placeGuesses(d document, listed [][]TopToken) ([][]TopToken, error) {
	var labelled []int
	for t := d.firstLabel(); t < len(d.labels); t++ {
		if d.labels[t] != Ignore {
			labelled = append(labelled, t)
		}
	}
	guesses := make([][]TopToken, len(d.ids))
	switch {
	case len(labelled) == 0:
		return nil, emptyAnswer
	case len(listed) > len(d.ids):
		return nil, fmt.Errorf("column %.40q has %d entries, but the conversation has only %d tokens; "+
			"use the tokenizer and the chat_template that the teacher had", c.source.Top.column(), len(listed), len(d.ids))
	case len(listed) == len(labelled):
		for i, t := range labelled {
			guesses[t] = listed[i]
		}
		return guesses, nil
	}
	end, last := len(d.ids), labelled[len(labelled)-1]
	for _, early := range []int{last + 1, last} {
		if early >= len(listed) && agreement(d.ids[:early], listed) > agreement(d.ids[:end], listed) {
			end = early
		}
	}
	copy(guesses[end-len(listed):], listed)
	return guesses, nil
}

// agreement counts the last ids that are among the guesses at them.
func agreement(ids []int32, listed [][]TopToken) (n int) {
	for i, id := range ids[len(ids)-len(listed):] {
		if slices.ContainsFunc(listed[i], func(g TopToken) bool { return g.ID == id }) {
			n++
		}
	}
	return n
}

// readGuesses reads either of axolotl's forms.
func (c *converter) readGuesses() ([][]TopToken, error) {
	name := c.source.Top.column()
	if c.find(name) == nil {
		return nil, c.missing(name, "set logprobs_field to the column with the teacher's log-probabilities, or set kd_teacher_model")
	}
	var entries [][]jsontext.Value
	var ids [][]int32
	if json.Unmarshal(c.list(name), &entries) != nil || c.has(topIDsColumn) && json.Unmarshal(c.list(topIDsColumn), &ids) != nil {
		return nil, errGuesses(name, "is not a list of lists")
	}
	listed, found := make([][]TopToken, len(entries)), false
	for i, entry := range entries {
		for k, v := range entry {
			g, ok := parseGuess(v)
			if v.Kind() == '0' {
				if len(ids) != len(entries) || len(ids[i]) != len(entry) {
					return nil, errGuesses(name, fmt.Sprintf("has numbers in entry %d without as many in %s", i+1, topIDsColumn))
				}
				g.ID = ids[i][k]
			}
			switch {
			case !ok:
				return nil, errGuesses(name, fmt.Sprintf("has %.40s in entry %d", v, i+1))
			case g.ID < 0 || int(g.ID) >= c.spec.VocabSize:
				return nil, fmt.Errorf("the teacher's token id %d is outside the model's vocabulary of %d; "+
					"use a teacher with the same tokenizer", g.ID, c.spec.VocabSize)
			}
			listed[i], found = append(listed[i], g), true
		}
		normalize(listed[i], cmp.Or(c.source.Top.Temperature, 1))
	}
	if !found {
		return nil, noGuesses
	}
	return listed, nil
}

// normalize undoes the temperature at which some guesses were made, and makes their probabilities add up to 1, as axolotl does.
func normalize(guesses []TopToken, temperature float64) {
	most, sum := math.Inf(-1), 0.0
	for _, g := range guesses {
		most = max(most, float64(g.LogProb))
	}
	logit := func(g TopToken) float64 { return (float64(g.LogProb) - most) * temperature }
	for _, g := range guesses {
		sum += math.Exp(logit(g))
	}
	for i, g := range guesses {
		guesses[i].LogProb = float32(max(logit(g)-math.Log(sum), -math.MaxFloat32))
	}
}

// parseGuess reads a bare log-probability, or one with its token as vLLM writes it.
func parseGuess(v jsontext.Value) (g TopToken, ok bool) {
	const rounding = 1e-3
	if v.Kind() == '0' {
		return g, json.Unmarshal(v, &g.LogProb) == nil && g.LogProb <= rounding
	}
	var object struct {
		Token   string   `json:"token"`
		LogProb *float32 `json:"logprob"`
	}
	if json.Unmarshal(v, &object) != nil || object.LogProb == nil {
		return g, false
	}
	digits, named := strings.CutPrefix(object.Token, "token_id:")
	id, err := strconv.ParseInt(digits, 10, 32)
	return TopToken{int32(id), *object.LogProb}, named && err == nil && *object.LogProb <= rounding
}

func errGuesses(column, fault string) error {
	return fmt.Errorf(`column %.40q %s; give each token a list such as [{"token": "token_id:7", "logprob": -0.1}], `+
		"or a list of log-probabilities with their ids in %s", column, fault, topIDsColumn)
}
