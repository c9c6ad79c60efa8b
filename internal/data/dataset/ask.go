package dataset

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/shoal/shoal/internal/text/chat"
)

// askConversation asks a conversation up to its last answer.
func (c *converter) askConversation(template *chat.Encoder, whole chat.Encoding) error {
	if !c.asking {
		return nil
	}
	q, err := template.LastExchange(whole)
	if err != nil {
		return nil //nolint:nilerr // A template may refuse the start of a row that it shows whole, which can still be trained.
	}
	return c.ask(Query{IDs: q.IDs, Prompt: q.Messages, Expected: q.Answer})
}

// askText asks a text that the answer goes on with. The prompt is tokenised alone, as for inference, even if a token spans its
// end in training.
func (c *converter) askText(t Tokenizer, prompt, answer string) error {
	if !c.asking {
		return nil
	}
	ids, err1 := encoder{Tokenizer: t}.appendWhole(nil, prompt)
	if eos, ok := t.EOS(); ok && len(ids) > 1 && ids[len(ids)-1] == eos && !strings.HasSuffix(prompt, t.Token(eos)) {
		ids = ids[:len(ids)-1]
	}
	answer, err2 := withoutEnding(t, answer)
	if err := cmp.Or(err1, err2); err != nil {
		return err
	}
	return c.ask(Query{IDs: ids, Prompt: quoted(prompt), Expected: answer, Continues: true})
}

// askExchange asks a prompt that is tokenised apart from its answer.
func (c *converter) askExchange(t Tokenizer, ids []int32, prompt, answer string) error {
	if !c.asking {
		return nil
	}
	answer, err := withoutEnding(t, answer)
	if err != nil {
		return err
	}
	return c.ask(Query{IDs: ids, Prompt: quoted(prompt), Expected: answer})
}

// askSegments asks all before the last run of trained segments that says something.
func (c *converter) askSegments(t Tokenizer, texts []string, trained []bool) error {
	if !c.asking {
		return nil
	}
	for end := len(texts); end > 0; end-- {
		start := end
		for start > 0 && trained[start-1] {
			start--
		}
		answer, err := withoutEnding(t, strings.Join(texts[start:end], ""))
		if err != nil {
			return err
		}
		if start > 0 && strings.TrimSpace(answer) != "" {
			return c.askText(t, strings.Join(texts[:start], ""), answer)
		}
		end = start
	}
	return nil
}

// askTokens is askSegments for a row of ids, whose answers have labels. Without a tokenizer there is no text to compare.
func (c *converter) askTokens(ids, labels []int32) error {
	// A text may lack the label of its first token, since nothing predicts that.
	if !c.asking || len(ids) < minTokens || !slices.Contains(labels[1:], Ignore) {
		return nil
	}
	t, err := c.spec.LoadTokenizer()
	if err != nil {
		return nil //nolint:nilerr // Such rows train without one.
	}
	for end := len(ids); end > 0; end-- {
		start := end
		for start > 0 && labels[start-1] != Ignore {
			start--
		}
		if start == end {
			continue
		}
		prompt := t.Decode(ids[:start], false)
		answer, follows := strings.CutPrefix(t.Decode(ids[:end], false), prompt)
		if !follows { // The prompt ends within a character.
			answer = t.Decode(ids[start:end], false)
		}
		answer, err := withoutEnding(t, answer)
		if err != nil {
			return err
		}
		if start > 1 && strings.TrimSpace(answer) != "" {
			return c.ask(Query{IDs: ids[:start], Prompt: quoted(prompt), Expected: answer, Continues: true})
		}
		end = start
	}
	return nil
}

// withoutEnding removes the special tokens at the end of an answer, and the white space after each.
func withoutEnding(t Tokenizer, answer string) (string, error) {
	ids, err := t.Append(nil, strings.TrimRightFunc(answer, unicode.IsSpace))
	eos, hasEOS := t.EOS()
	for _, id := range slices.Backward(ids) {
		spelt := t.Decode([]int32{id}, false)
		if strings.TrimSpace(spelt) == "" {
			continue
		}
		isSpecial := hasEOS && id == eos || t.Decode([]int32{id}, true) == ""
		rest, ends := strings.CutSuffix(strings.TrimRightFunc(answer, unicode.IsSpace), spelt)
		if !isSpecial || !ends {
			break
		}
		answer = rest
	}
	return answer, err
}
