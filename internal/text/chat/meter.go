package chat

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/ardanlabs/jinja"
)

// The limits of one rendering.
const (
	maxWork      = 256 << 20 // the bytes of the values made, and of the template text that each body entered may run
	sharedBytes  = 4 << 20   // the work beyond which renderings take turns, so that threads do not multiply the limit
	maxFrames    = 4096      // of the goroutine's stack, which cannot overflow without ending the process
	maxRendering = 20 * time.Second
	stepBytes    = 128 // the least that entering a body costs
)

// The names through which an instrumented template reaches its meter.
const (
	reserved    = "__"
	meterStep   = reserved + "step"
	meterCopy   = reserved + "copy"
	meterWalk   = reserved + "walk"
	meterSlice  = reserved + "slice"
	meterLoop   = reserved + "loop"
	meterCall   = reserved + "call"
	meterFilter = reserved + "apply"
	meterHold   = reserved + "hold"
	meterAdd    = reserved + "add"
	meterRepeat = reserved + "repeat"
	meterFormat = reserved + "format"
	meterMethod = reserved + "method"
)

var (
	errTooLarge = fmt.Errorf("it makes a text or list beyond the limit of %d MiB", maxValue>>20)
	errTooLong  = errors.New("it does too much work for one conversation; " +
		"split a long conversation, or look for a loop that never ends")
	errTooDeep = errors.New("it nests too deeply; " +
		"look for a macro that calls itself without end, or a value that contains itself")
)

// A meter counts the work of one rendering at a time.
type meter struct {
	filters   map[string]*jinja.Callable
	functions keywords // its methods, by the names that the template knows
	large     *sync.Mutex
	isLarge   bool // it holds that lock

	work, checkAt int
	depth         int // of the calls that have not returned
	deadline      time.Time
	held          []jinja.Value // the left operands of operators whose right ones are being computed
}

func (m *meter) bind() keywords {
	functions := keywords{meterFilter: jinja.NewCallable(meterFilter, m.filter)}
	for name, method := range map[string]func(jinja.Value) (jinja.Value, error){
		meterStep: m.step, meterCopy: m.copy, meterWalk: m.walk, meterSlice: m.slice, meterLoop: m.loop,
		meterCall: m.call, meterHold: m.hold, meterAdd: m.add, meterRepeat: m.repeat, meterFormat: m.format,
		meterMethod: m.method,
	} {
		functions[name] = jinja.NewCallable(name, func(args arguments, _ keywords) (jinja.Value, error) {
			return method(args[0])
		})
	}
	return functions
}

// checkBytes is the work between two looks at the clock and the stack.
const checkBytes = 16 << 10

func (m *meter) start() { m.work, m.checkAt, m.deadline = 0, checkBytes, time.Now().Add(maxRendering) }

func (m *meter) stop() {
	if m.isLarge {
		m.large.Unlock()
	}
	m.isLarge, m.depth, m.held = false, 0, nil
}

// reserve makes room for something that may take that many bytes while it runs.
func (m *meter) reserve(bytes float64) error {
	if !(bytes <= maxWork) { // It may be NaN.
		return errTooLarge
	}
	if !m.isLarge && m.work+int(bytes) > sharedBytes {
		m.large.Lock()
		m.isLarge, m.deadline = true, time.Now().Add(maxRendering)
	}
	return nil
}

// spend counts bytes as taken until the rendering ends.
func (m *meter) spend(bytes int) error {
	m.work += bytes
	if m.work < m.checkAt {
		return nil
	}
	m.checkAt = m.work + checkBytes
	var frame [1]uintptr
	switch {
	case m.work > maxWork || time.Now().After(m.deadline):
		return errTooLong
	case m.depth > 1 && runtime.Callers(maxFrames, frame[:]) > 0: // Only calls can recurse.
		return errTooDeep
	}
	return m.reserve(0)
}

// claim is spend for one value that is yet to be made.
func (m *meter) claim(bytes float64) error {
	if !(bytes <= maxValue) {
		return errTooLarge
	}
	return m.spend(int(bytes))
}

// step counts entering the body of a loop, a macro or a branch, given its cost.
func (m *meter) step(cost jinja.Value) (jinja.Value, error) {
	return jinja.None(), m.spend(stepBytes + int(cost.AsInt()))
}

// copy counts a value that is about to be written out, or joined to another.
func (m *meter) copy(v jinja.Value) (jinja.Value, error) {
	if v.IsList() || v.IsDict() {
		return v, m.count(v, escapeBytes)
	}
	return v, m.count(v, 1)
}

// count spends a multiple of a value's size.
func (m *meter) count(v jinja.Value, times int) error {
	s, err := measure(v)
	if err != nil {
		return err
	}
	return m.spend(times * s.bytes)
}

// walk refuses a value that is too large to walk through. A list of a few shared lists may be.
func (m *meter) walk(v jinja.Value) (jinja.Value, error) {
	if v.IsList() || v.IsDict() {
		return v, m.count(v, 1)
	}
	return v, nil
}

// slice counts a part of a list or a text.
func (m *meter) slice(v jinja.Value) (jinja.Value, error) { return v, m.spend(ownBytes(v)) }

// loop counts the list that a loop makes of a value.
func (m *meter) loop(v jinja.Value) (jinja.Value, error) {
	if v.IsString() {
		return v, m.spend(letterBytes * len(v.AsString()))
	}
	return m.slice(v)
}

// hold keeps a left operand for add, repeat, format or method.
func (m *meter) hold(v jinja.Value) (jinja.Value, error) {
	m.held = append(m.held, v)
	return v, nil
}

func (m *meter) release() jinja.Value {
	v := m.held[len(m.held)-1]
	m.held = m.held[:len(m.held)-1]
	return v
}

// add counts the result of +, given its right operand.
func (m *meter) add(right jinja.Value) (jinja.Value, error) {
	left := m.release()
	if left.IsList() && right.IsList() {
		return right, m.claim(float64(ownBytes(left) + ownBytes(right)))
	}
	if _, err := m.copy(left); err != nil {
		return right, err
	}
	return m.copy(right)
}

// repeat counts the result of *, given its right operand.
func (m *meter) repeat(right jinja.Value) (jinja.Value, error) {
	left := m.release()
	return right, m.claim(float64(ownBytes(left))*magnitude(right) + float64(ownBytes(right))*magnitude(left))
}

// format counts the result of %, given its right operand.
func (m *meter) format(right jinja.Value) (jinja.Value, error) {
	left := m.release()
	if !left.IsString() {
		return right, nil
	}
	s, err := measure(right)
	if err != nil {
		return right, err
	}
	return right, m.claim(printfBytes(left.AsString(), s))
}

// method makes a method of the held text reserve room for its result, which depends on that text.
func (m *meter) method(v jinja.Value) (jinja.Value, error) {
	text := m.release()
	if !text.IsString() {
		return v, nil
	}
	method := v.AsCallable()
	return jinja.NewCallable(method.Name, func(args arguments, kw keywords) (jinja.Value, error) {
		if err := m.reserve(methodBytes(method.Name, text.AsString(), args)); err != nil {
			return v, err
		}
		return method.Fn(args, kw)
	}), nil
}

// call returns a function, a method or a macro that is counted when it is called.
func (m *meter) call(v jinja.Value) (jinja.Value, error) {
	if v.IsDict() { // A recursive loop.
		v = get(v, "__call__")
	}
	if !v.IsCallable() {
		return v, errors.New("it calls something that is not callable, such as a method that changes a list or a dict")
	}
	f := v.AsCallable()
	return jinja.NewCallable(f.Name, func(args arguments, kw keywords) (jinja.Value, error) {
		bytes, err := callBytes(f.Name, args, kw)
		if err != nil {
			return v, err
		}
		return m.apply(f, args, kw, bytes)
	}), nil
}

// filter applies the filter that the first argument names to the others.
func (m *meter) filter(args arguments, kw keywords) (jinja.Value, error) {
	name := args[0].AsString()
	if m.filters[name] == nil {
		return args[0], fmt.Errorf("unknown filter %q", name)
	}
	if name == "replace" || name == "map" { // Their operands are written out to reckon the result.
		s, _ := measure(args...) // If they are too large, filterBytes says so.
		if err := m.reserve(float64(escapeBytes * s.bytes)); err != nil {
			return args[0], err
		}
	}
	bytes, err := filterBytes(name, args[1], args[2:], kw)
	if err != nil {
		return args[0], err
	}
	return m.apply(m.filters[name], args[1:], kw, bytes)
}

// apply calls a function that may take that many bytes, and counts its result.
func (m *meter) apply(f *jinja.Callable, args arguments, kw keywords, bytes float64) (jinja.Value, error) {
	if err := m.reserve(bytes); err != nil {
		return jinja.None(), err
	}
	if err := m.spend(itemBytes); err != nil { // A macro's default argument can recurse before any body is entered.
		return jinja.None(), err
	}
	m.depth++
	result, err := f.Fn(args, kw)
	m.depth--
	if err != nil || strings.HasSuffix(f.Name, ".get") {
		return result, err
	}
	return result, m.count(result, 1)
}
