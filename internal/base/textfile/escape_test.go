package textfile

import "testing"

func TestEscape(t *testing.T) {
	const ordinary = "C:\\notes\t\"é\" 中文 שלום 👩\u200d🔬 \ufffd\n"
	for text, want := range map[string]string{
		ordinary:                 ordinary,
		"\x1b[2J\x00\a\b\r\n":    `\x1b[2J\x00\a\b\r` + "\n",
		"\x7f\u0085\u009b31m":    `\u007f\u0085\u009b31m`,
		"\u202egnp.\u2066\u2028": `\u202egnp.\u2066\u2028`,
		"caf\xe9 \x9b \xe4\xb8":  `caf\xe9 \x9b \xe4\xb8`,
	} {
		if got := Escape(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}
