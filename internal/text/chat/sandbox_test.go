package chat

import (
	"strings"
	"testing"

	"github.com/ardanlabs/jinja"
)

func run(text string) (string, error) {
	p, err := compile(text)
	if err != nil {
		return "", err
	}
	return p.run(keywords{})
}

func TestRunawayTemplatesAreStopped(t *testing.T) {
	const loops = "{% set r = range(1000) %}{% for a in r %}{% for b in r %}{% for c in r %}"
	for _, c := range []struct{ text, want string }{
		{"{{ range(10 ** 12) }}", "range is longer"},
		{"{{ range(0, 1, 0) }}", "range is longer"},
		{loops + "{#" + strings.Repeat("x", 10000) + "#}" + strings.Repeat("{% endfor %}", 3), "too much work"},
		{"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests too deeply"},
		{"{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "nests too deeply"},
		{"{% macro f(a) %}{{ f(a ~ a) }}{% endmacro %}{{ f('x') }}", "beyond the limit"},
		{"{% set a = 'x' %}" + strings.Repeat("{% set a = a + a %}", 60), "beyond the limit"},
		{"{% set a = 'x' * 100000 %}{{ a.replace('', a) }}", "beyond the limit"},
		{"{% set a = 'x' * 100000 %}{{ a | join(a) }}", "beyond the limit"},
		{"{{ [[1]] | tojson(indent=10 ** 12) }}", "beyond the limit"},
		{"{% set ns = namespace() %}{% set ns.a = [ns] %}{{ ns == ns }}", "nests too deeply"},
		{"{% set l = [] %}{{ l.append(l) }}{{ l == l }}", "not callable"},
		{"{% set a = 'x' * 100000 %}{% filter replace('', a) %}{{ a }}{% endfilter %}", "beyond the limit"},
		{"{{ " + strings.Repeat("- ", 100000) + "1 }}", "limit of 4096 words"},
		{"{% set __step = 1 %}", "reserved"},
		{strings.Repeat(" ", maxTemplateBytes+1), "longer than the limit"},
	} {
		if _, err := run(c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.80s: got %v, want %q", c.text, err, c.want)
		}
	}
}

func FuzzInstrumentKeepsTheOutput(f *testing.F) {
	for _, c := range readGolden(f).Cases {
		f.Add(c.Jinja)
	}
	f.Add("{%- for a, b in {'}}': {1: 2}}.items() if a -%}\n {{- a ~ \"%}\" -}} {% else %} {% endfor +%}\n")
	f.Add("{% macro f(a, b=[1, 2]) %}\n{{ caller(b) }}{% endmacro %}{% call(c) f(1) %}\n {{ c }}{% endcall %}")
	f.Add("{% set a %} x {% endset %}{% filter replace('x', 'y') %}{{ a }}{% endfilter %}")
	f.Add("{% filter upper | replace('X', 'y') %}x{% endfilter %}")
	f.Add("{{}}")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := run(text)
		if err != nil || strings.Contains(text, "strftime_now") {
			return
		}
		plain, err := jinja.Compile(text)
		if err != nil {
			t.Fatal(err)
		}
		// Where the engine's own rendering fails, there is nothing to compare with.
		if want, err := plain.Render(nil); err == nil && got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
