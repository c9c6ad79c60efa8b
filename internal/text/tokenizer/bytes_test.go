package tokenizer

import "testing"

func TestTheBytesOfTokensSpellTheirText(t *testing.T) {
	g := readGolden(t)
	for _, style := range styles {
		tok := g.load(t, style)
		ids, _ := tok.Append(nil, "the  tide é🐟\n is in")
		spelt := []byte(tok.Decode(ids[:1], false)) // Only the first may lose a space.
		for _, id := range ids[1:] {
			spelt = append(spelt, tok.Bytes(id)...)
		}
		if want := tok.Decode(ids, false); string(spelt) != want {
			t.Errorf("%s: got %q, want %q", style, spelt, want)
		}
	}
}
