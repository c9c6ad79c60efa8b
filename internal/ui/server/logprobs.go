package server

import (
	"fmt"
	"unicode/utf8"

	"github.com/shoal/shoal/train"
)

// leastLogProb is what OpenAI reports for a token that has no chance, since JSON has no infinity.
const leastLogProb = -9999

// A scored is a token as the chat endpoint lists it.
type scored struct {
	Token   string   `json:"token"`
	LogProb float32  `json:"logprob"`
	Bytes   []int    `json:"bytes"`
	Top     []scored `json:"top_logprobs,omitzero"`
	special bool
}

func scoredTokens(m Model, p part) []scored {
	tokens := make([]scored, len(p.Tokens))
	for i, id := range p.Tokens {
		tokens[i] = score(m, train.Choice{Token: id, LogProb: p.LogProbs[i]})
		tokens[i].Top = []scored{}
		if i >= len(p.Top) {
			continue
		}
		for _, c := range p.Top[i] {
			tokens[i].Top = append(tokens[i].Top, score(m, c))
		}
	}
	return tokens
}

// score names a token that is not whole characters by its bytes, as in bytes:\xe2\x80.
func score(m Model, c train.Choice) scored {
	text, special := m.TokenBytes(c.Token)
	s := scored{Token: string(text), LogProb: max(c.LogProb, leastLogProb), special: special}
	whole := utf8.Valid(text)
	if !whole {
		s.Token = "bytes:"
	}
	for _, b := range text {
		s.Bytes = append(s.Bytes, int(b))
		if !whole {
			s.Token += fmt.Sprintf(`\x%02x`, b)
		}
	}
	return s
}

// characters returns how many start within the token.
func (s scored) characters() (n int) {
	for _, b := range s.Bytes {
		if utf8.RuneStart(byte(b)) {
			n++
		}
	}
	return n
}
