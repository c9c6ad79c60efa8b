package console

import (
	"io"
	"strings"

	"github.com/shoal/shoal/internal/base/textfile"
)

// escapeName is [textfile.Escape] for text that has to stay within its line, or its cell of a table.
func escapeName(name string) string {
	return strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace(textfile.Escape(name))
}

// Escaping returns a writer that passes each write through [textfile.Escape]. No write may end within a character.
func Escaping(w io.Writer) io.Writer { return escaping{w} }

type escaping struct{ to io.Writer }

func (e escaping) Write(text []byte) (int, error) {
	if _, err := io.WriteString(e.to, textfile.Escape(string(text))); err != nil {
		return 0, err
	}
	return len(text), nil
}
