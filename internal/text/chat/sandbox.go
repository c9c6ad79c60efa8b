package chat

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/ardanlabs/jinja"
)

// A template's text may be longer than its variables by this much. Every thread keeps such a text to tokenize it.
const (
	outputAllowance = 1 << 20
	outputFactor    = 64
)

// A program is a compiled template that runs within limits: it comes from a downloaded file, and the engine has none.
type program struct {
	compiled *jinja.Template
	meters   sync.Pool
	large    sync.Mutex // held by the one rendering that may take more than [sharedBytes]
}

type (
	arguments = []jinja.Value
	keywords  = map[string]jinja.Value
)

func compile(text string) (p *program, err error) {
	defer recoverInto(&err)
	if len(text) > maxTemplateBytes {
		return nil, fmt.Errorf("it is longer than the limit of %d bytes", maxTemplateBytes)
	}
	metered, err := instrument(text)
	if err != nil {
		return nil, err
	}
	if _, err := jinja.Compile(text); err != nil { // So that an error quotes the template as it was written.
		return nil, err
	}
	p = new(program)
	p.compiled, err = jinja.Compile(metered)
	if err != nil {
		return nil, err
	}
	filters, err := engineFilters(metered)
	p.meters.New = func() any {
		m := &meter{filters: filters, large: &p.large}
		m.functions = m.bind()
		maps.DeleteFunc(m.functions, func(name string, _ jinja.Value) bool { return !strings.Contains(metered, name) })
		return m
	}
	return p, err
}

var filterUse = regexp.MustCompile(meterFilter + `\('(\w+)'`)

// engineFilters returns the built-in filters that an instrumented template uses.
func engineFilters(metered string) (map[string]*jinja.Callable, error) {
	filters := map[string]*jinja.Callable{}
	for _, use := range filterUse.FindAllStringSubmatch(metered, -1) {
		if filters[use[1]] != nil {
			continue
		}
		filter, err := evaluate(reserved+"filter_"+use[1], keywords{}) // The engine exposes them only as variables.
		if err != nil {
			return nil, err
		}
		if own, replaced := ownFilters[use[1]]; replaced {
			filter = own
		}
		if filter.IsCallable() {
			filters[use[1]] = filter.AsCallable()
		}
	}
	return filters, nil
}

// evaluate returns the value of an expression of our own.
func evaluate(expression string, variables keywords) (value jinja.Value, err error) {
	t, err := jinja.Compile("{{ take(" + expression + ") }}")
	if err != nil {
		return value, err
	}
	variables["take"] = jinja.NewCallable("take", func(args arguments, _ keywords) (jinja.Value, error) {
		value = args[0]
		return jinja.None(), nil
	})
	_, err = t.RenderValues(variables)
	return value, err
}

// run renders the template. It adds to variables.
func (p *program) run(variables keywords) (text string, err error) {
	defer recoverInto(&err)
	m := p.meters.Get().(*meter)
	defer p.meters.Put(m)
	m.start()
	defer m.stop()
	maps.Copy(variables, m.functions)
	text, err = p.compiled.RenderValues(variables)
	if err != nil || len(text) <= outputAllowance {
		return text, err
	}
	given, err := measure(slices.Collect(maps.Values(variables))...)
	if len(text) > maxValue {
		return "", errTooLarge
	}
	if err == nil && len(text) > outputAllowance+outputFactor*given.bytes {
		return "", fmt.Errorf("its text is more than %d times as long as the conversation", outputFactor)
	}
	return text, nil
}

// recoverInto turns a panic of the engine, which trusts the types that it is given, into an error.
func recoverInto(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v", cause)
	}
}
