package dataset

import (
	"fmt"
	"math"
	"strings"
	"testing"
)

// topSpec returns a spec for one conversation with more columns, in which Y, N, $ and | stand for the ids of those tokens.
func topSpec(t *testing.T, columns string) (_ Spec, spelt func(Rows) string) {
	_, tok := exampleSpec(t, TopTokens, ChatTemplate, "")
	for name, text := range map[string]string{"Y": "Y", "N": "N", "$": "</s>", "|": "|"} {
		ids, _ := tok.Append(nil, text)
		columns = strings.ReplaceAll(columns, name, fmt.Sprint(ids[0]))
	}
	spec, _ := exampleSpec(t, TopTokens, ChatTemplate, `{"messages": [`+asking+`, `+yes+`], `+columns+`}`)
	return spec, func(rows Rows) string {
		var r row
		rows.read(&r, 0)
		text := spell(tok, rows)
		for at := 0; at < int(2*r.top*r.labels); at += 2 {
			if logProb := float64(math.Float32frombits(uint32(r.extra(at + 1)))); !math.IsInf(logProb, -1) {
				text += fmt.Sprintf(" %s=%.2f", tok.Token(r.extra(at)), math.Exp(logProb))
			}
		}
		return text
	}
}

func TestATeachersTokensFindTheirLabels(t *testing.T) {
	const both = "u:Why?$|a:«Y$» Y=0.73 N=0.27 </s>=1.00"
	for columns, want := range map[string]string{
		`"logprobs": [[-1, -2], [-1]], "target_token_ids": [[Y, N], [$]]`:                                 both,
		`"logprobs": [[-1, -2], [-1], [0]], "target_token_ids": [[Y, N], [$], [|]]`:                       both,
		`"logprobs": [null, [-1, -2], [-1]], "target_token_ids": [null, [Y, N], [$]]`:                     both,
		`"logprobs": [[-1, -2]], "target_token_ids": [[Y, N]]`:                                            "u:Why?$|a:«Y»$| Y=0.73 N=0.27",
		`"logprobs": [[{"token": "token_id:N", "logprob": -3}], [{"token": "token_id:$", "logprob": 0}]]`: "u:Why?$|a:«Y$» N=1.00 </s>=1.00",
	} {
		spec, spelt := topSpec(t, columns)
		set := mustLoad(t, spec)
		if got := strings.Replace(spelt(set.Train), "$»|", "$»", 1); got != want || set.Accounts[0].Whole() != strings.Contains(want, "$»") {
			t.Errorf("%s: got %q (%v), want %q", columns, got, set.Accounts[0], want)
		}
	}
}

func TestATeachersTemperatureIsUndone(t *testing.T) {
	spec, spelt := topSpec(t, `"scores": [[-1, -2], [-1]], "target_token_ids": [[Y, N], [$]]`)
	spec.Sources[0].Top = TopFormat{Field: "scores", Temperature: 2}
	if got := spelt(mustLoad(t, spec).Train); !strings.Contains(got, "Y=0.88 N=0.12") {
		t.Errorf("got %q", got)
	}
}

func TestFaultyTopTokens(t *testing.T) {
	for columns, want := range map[string]string{
		`"id": 1`:              "set logprobs_field",
		`"logprobs": [-1, -2]`: "is not a list of lists",
		`"logprobs": [[-1]]`:   "without as many in target_token_ids",
		`"logprobs": [[], []]`: "no log-probabilities from the teacher",
		`"logprobs": [[0.9]], "target_token_ids": [[Y]]`:                                             "has 0.9 in entry 1",
		`"logprobs": [[-1]], "target_token_ids": [[9999]]`:                                           "outside the model's vocabulary",
		`"logprobs": [[{"token": "yes", "logprob": -1}]]`:                                            "token_id:7",
		`"logprobs": [` + strings.Repeat("null, ", 99) + `[{"token": "token_id:Y", "logprob": -1}]]`: "has 100 entries, but the conversation",
	} {
		spec, _ := topSpec(t, columns)
		expectError(t, spec, want)
	}
}
