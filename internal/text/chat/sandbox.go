package chat

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"time"

	"github.com/ardanlabs/jinja"
)

// A template comes from a downloaded file and the engine has no limits, so a meter bounds each rendering.
const (
	maxWork      = 256 << 20 // the bytes of the values made, and of the template text that each body entered may run
	maxValue     = 32 << 20  // the bytes of one value, or of the output
	maxProduct   = 1 << 30   // the size of a growing filter's input times that of its arguments
	maxRange     = 100_000   // as in transformers
	maxFrames    = 4096      // of the goroutine's stack, which cannot overflow without ending the process
	maxRendering = 20 * time.Second
	itemBytes    = 32  // the size of a value itself
	stepBytes    = 256 // the least that entering a body costs
)

// The names through which an instrumented template reaches its meter.
const (
	reserved   = "__"
	meterValue = reserved + "value"
	meterStep  = reserved + "step"
)

// growingFilters returns the filters whose result can be as large as the product of their input and arguments.
func growingFilters() []string {
	return []string{"batch", "indent", "join", "map", "replace", "tojson"}
}

// A program is a compiled template that runs within limits.
type program struct {
	compiled *jinja.Template
	filters  map[string]*jinja.Callable // the engine's growing filters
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
	p = &program{filters: map[string]*jinja.Callable{}}
	p.compiled, err = jinja.Compile(metered)
	if err != nil {
		return nil, err
	}
	for _, name := range growingFilters() {
		p.filters[name], err = engineFilter(name)
		if err != nil {
			return nil, err
		}
	}
	return p, nil
}

// engineFilter returns a built-in filter, which the engine exposes only as a variable.
func engineFilter(name string) (filter *jinja.Callable, err error) {
	t, err := jinja.Compile("{{ take(__filter_" + name + ") }}")
	if err != nil {
		return nil, err
	}
	take := func(args arguments, _ keywords) (jinja.Value, error) {
		filter = args[0].AsCallable()
		return jinja.None(), nil
	}
	_, err = t.RenderValues(keywords{"take": jinja.NewCallable("take", take)})
	return filter, err
}

// run renders the template. It adds to variables.
func (p *program) run(variables keywords) (text string, err error) {
	defer recoverInto(&err)
	m := &meter{deadline: time.Now().Add(maxRendering)}
	variables[meterValue] = jinja.NewCallable(meterValue, m.value)
	variables[meterStep] = jinja.NewCallable(meterStep, m.step)
	variables["range"] = jinja.NewCallable("range", m.numbers)
	for name, filter := range p.filters {
		variables[reserved+name] = jinja.NewCallable(name, func(args arguments, kw keywords) (jinja.Value, error) {
			return m.grow(filter, args, kw)
		})
	}
	text, err = p.compiled.RenderValues(variables)
	if len(text) > maxValue {
		return "", errTooLarge
	}
	return text, err
}

// recoverInto turns a panic of the engine, which trusts the types that it is given, into an error.
func recoverInto(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%v", cause)
	}
}

var (
	errTooLarge = fmt.Errorf("it makes a text or list beyond the limit of %d MiB", maxValue>>20)
	errTooLong  = errors.New("it does too much work for one conversation; look for a loop that never ends")
	errTooDeep  = errors.New("it nests too deeply; " +
		"look for a macro that calls itself without end, or a value that contains itself")
)

// A meter counts the work of one rendering.
type meter struct {
	work, steps int
	deadline    time.Time
}

func (m *meter) spend(work int) error {
	m.work += work
	if m.work > maxWork {
		return errTooLong
	}
	return nil
}

// value is a filter that counts its input. Its argument, if any, is the namespace that the input is about to be put in.
func (m *meter) value(args arguments, _ keywords) (jinja.Value, error) {
	var s sizer
	if len(args) > 1 && args[1].IsDict() {
		s.owner = args[1].AsDict()
	}
	if err := s.add(args[0], 0); err != nil {
		return args[0], err
	}
	return args[0], m.spend(s.size)
}

// step counts entering the body of a loop or macro, given its length and the values that it binds.
func (m *meter) step(args arguments, _ keywords) (jinja.Value, error) {
	const checkEvery = 32
	var frame [1]uintptr
	m.steps++
	if m.steps%checkEvery == 0 {
		if runtime.Callers(maxFrames, frame[:]) > 0 {
			return jinja.None(), errTooDeep
		}
		if time.Now().After(m.deadline) {
			return jinja.None(), errTooLong
		}
	}
	if _, err := m.value(arguments{jinja.NewList(args[1:])}, nil); err != nil {
		return jinja.None(), err
	}
	return jinja.None(), m.spend(stepBytes + int(args[0].AsInt()))
}

// numbers is Jinja's range.
func (m *meter) numbers(args arguments, _ keywords) (jinja.Value, error) {
	if len(args) == 0 || len(args) > 3 || slices.ContainsFunc(args, func(v jinja.Value) bool { return !v.IsInt() }) {
		return jinja.None(), errors.New("range takes one to three integers")
	}
	if len(args) == 1 {
		args = arguments{jinja.NewInt(0), args[0]}
	}
	n, stop, step := args[0].AsInt(), args[1].AsInt(), int64(1)
	if len(args) == 3 {
		step = args[2].AsInt()
	}
	var items []jinja.Value
	for ; step >= 0 && n < stop || step < 0 && n > stop; n += step {
		items = append(items, jinja.NewInt(n))
		if len(items) > maxRange {
			return jinja.None(), fmt.Errorf("a range is longer than the limit of %d", maxRange)
		}
	}
	return jinja.NewList(items), m.spend(len(items) * stepBytes)
}

// grow applies a filter unless its result could be too large: each byte of its input might gain all its arguments.
func (m *meter) grow(filter *jinja.Callable, args arguments, kw keywords) (jinja.Value, error) {
	var input, others sizer
	if err := input.add(args[0], 0); err != nil {
		return args[0], err
	}
	factor := 0.0
	for _, v := range slices.AppendSeq(slices.Clone(args[1:]), maps.Values(kw)) {
		if err := others.add(v, 0); err != nil {
			return v, err
		}
		if v.IsInt() { // A width or a count.
			factor += math.Abs(float64(v.AsInt()))
		} else if v.IsFloat() {
			factor += math.Abs(v.AsFloat())
		}
	}
	if float64(input.size)*(factor+float64(others.size)) > maxProduct {
		return args[0], errTooLarge
	}
	result, err := filter.Fn(args, kw)
	if err != nil {
		return result, err
	}
	return m.value(arguments{result}, nil)
}

// A sizer adds up the bytes that values take when written out.
type sizer struct {
	size  int
	owner *jinja.Dict // must not be among the values, or it would come to contain itself
}

func (s *sizer) add(v jinja.Value, depth int) error {
	s.size += itemBytes
	if v.IsString() {
		s.size += len(v.AsString())
	}
	switch {
	case s.size > maxValue:
		return errTooLarge
	case depth > 2*maxNesting || v.IsDict() && v.AsDict() == s.owner:
		return errTooDeep
	case v.IsList():
		for _, item := range v.AsList().Items {
			if err := s.add(item, depth+1); err != nil {
				return err
			}
		}
	case v.IsDict():
		for key, item := range v.AsDict().Data {
			s.size += len(key)
			if err := s.add(item, depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}
