package chat

import (
	"runtime"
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

// Each of these would take gigabytes if one operation went uncounted.
func TestNoTemplateTakesMuchMemory(t *testing.T) {
	const (
		text = "{% set a = 'x' * 8000000 %}"
		// The list is small in memory, since it shares its members, but vast once it is written out.
		shared = "{% set n = namespace(l=['x' * 1000]) %}{% for i in range(40) %}{% set n.l = [n.l, n.l] %}{% endfor %}" +
			"{% set l = n.l %}"
	)
	many := func(text string) string { return strings.Repeat(text, 400) }
	for _, c := range []string{
		text + "{{ [" + many("a ~ a, ") + "] | length }}",
		text + "{{ {" + many("a + 'y': 1, ") + "} | length }}",
		text + "{% if [" + many("a.upper(), ") + "] %}{% endif %}",
		text + "{% if [" + many("a[::-1], ") + "] %}{% endif %}",
		text + "{% if [" + many("a | lower, ") + "] %}{% endif %}",
		text + "{% macro f() %}{% endmacro %}{{ f(" + many("a * 2, ") + ") }}",
		text + "{% for i in range(999) %}{{ a }}{% endfor %}",
		text + "{% for letter in a %}{% endfor %}",
		text + "{{ a | list | length }}",
		text + "{{ a.split('x') | length }}",
		text + "{{ [a] | map('list') | length }}",
		text + "{{ [a] | map(attribute='0') | length }}",
		text + "{% set f = a.replace %}{{ f('x', 'y' * 999) }}",
		text + "{{ ('{0}' * 999).format(a) }}",
		text + "{{ ('%[1]s' * 999) % a }}",
		text + "{% set n = namespace() %}{% set l = [n] * 999 %}{% set n.a = a %}{{ l }}",
		"{{ '{0}'.format('{1}' * 999, '{2}' * 999, '{3}' * 999, 'x' * 999) }}",
		"{{ ('%999999[1]d' * 9999) % 1 }}",
		"{{ [1] | batch('9999999999', 0) }}",
		"{{ 'a\\nb' | indent(9999999999) }}",
		"{% macro f(a=f()) %}{% endmacro %}{{ f() }}",
		"{% set n = namespace(l=[]) %}{% for i in range(99999) %}{% set n.l = [n.l" + many(", {1: 1}") + "] %}{% endfor %}",
		"{% for i in range(9999) %}" + many("a long text") + "{% endfor %}",
		"{% for i in range(999) %}" + many("a long text") + "{% endfor %}",
		shared + "{{ l }}", shared + "{{ l | tojson }}", shared + "{{ {l: 1} | length }}", shared + "{{ {}[l] }}",
		shared + "{{ l() }}", shared + "{{ raise_exception(l) }}", shared + "{{ 'a'.strip(l) }}", shared + "{{ l < [l] }}",
		shared + "{{ l is gt([l]) }}", shared + "{{ '' | trim(l) }}", shared + "{% if l + '' %}{% endif %}",
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := run(c)
		runtime.ReadMemStats(&after)
		if taken := after.TotalAlloc - before.TotalAlloc; err == nil || taken > 8*maxWork {
			t.Errorf("%.200s: took %d MiB, and ended with %v", c, taken>>20, err)
		}
	}
}

func TestLargeRenderingsTakeTurns(t *testing.T) {
	p, err := compile("{% set a = 'x' * size %}{{ look() }}")
	if err != nil {
		t.Fatal(err)
	}
	for size, want := range map[int64]string{sharedBytes / 2: "True", 2 * sharedBytes: "False"} {
		look := jinja.NewCallable("look", func(arguments, keywords) (jinja.Value, error) {
			free := p.large.TryLock()
			if free {
				p.large.Unlock()
			}
			return jinja.NewBool(free), nil
		})
		if got, err := p.run(keywords{"size": jinja.NewInt(size), "look": look}); got != want {
			t.Errorf("%d bytes: another large rendering could start: got %q, %v, want %s", size, got, err, want)
		}
	}
	if !p.large.TryLock() {
		t.Error("a rendering that has ended still holds up the others")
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
	f.Add("{{ -1.5e1 | abs ~ [1, 2][1:][0] * 2 ** 2 % 3 ~ ('%02d' % 3) ~ 'a b'.split()[-1] ~ dict(z=1, a=2) }}")
	f.Add("{{ 1 < 2 < 3 and not 'a' not in 'b' 'a' or 4 is not divisibleby 2 }}{{ ([1] + [2]) is eq([1, 2]) }}")
	f.Add("{% for a in [[1], 2] if a recursive %}{{ loop(a) if a is iterable else a - 1 }}{% endfor %}")
	f.Add("{{}}")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := run(text)
		if err != nil || strings.Contains(text, "strftime_now") || strings.Contains(text, "dictsort") { // Those are our own.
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
