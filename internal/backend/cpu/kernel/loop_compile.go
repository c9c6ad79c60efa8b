package kernel

import (
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/base/arith"
)

// NewLoop compiles spec. It panics if spec is malformed, which is a fault of the program and not of its input.
func (s *Set) NewLoop(spec LoopSpec) *Loop {
	if len(spec.Inputs) > MaxLoopInputs || len(spec.Steps) > MaxLoopSteps || len(spec.Outputs) > MaxLoopOutputs {
		panic(fmt.Sprintf("kernel: a loop of %d inputs, %d steps and %d outputs is too large",
			len(spec.Inputs), len(spec.Steps), len(spec.Outputs)))
	}
	c := loopCompiler{set: s, spec: spec.simplified(), loop: &Loop{inputs: len(spec.Inputs), flat: true}}
	c.describeBuffers()
	c.findUses()
	c.emitSteps()
	c.emitOutputs()
	c.loop.spreadPrefetches()
	return c.loop
}

// loopCompiler turns a LoopSpec into instructions. Time is counted in values: a step runs at the number of the
// value that it defines, and outputs are stored at len(values).
type loopCompiler struct {
	set    *Set
	spec   LoopSpec
	loop   *Loop
	values []loopValue
	free   []loopPlace // strips of scratch whose values are dead

	// lastInputUse is when the last read of a Full input happens. No output may be written earlier, as it could be
	// that input's memory.
	lastInputUse int
}

type loopValue struct {
	lastUse int // 0 if the value is not needed
	placed  bool
	phase   loopPhase
	place   loopPlace
}

func bufferPlace(buffer int) loopPlace { return loopPlace{base: uint8(firstBufferBase + buffer)} }

func (c *loopCompiler) outputPlace(output int) loopPlace {
	return bufferPlace(len(c.spec.Inputs) + output)
}

func (c *loopCompiler) describeBuffers() {
	add := func(size int, access Access) {
		buffer := loopBuffer{size: size}
		switch access {
		case Full:
			buffer.widthStep, buffer.colStep = size, size
		case PerRow:
			buffer.rowStep, c.loop.flat = size, false
		case PerColumn:
			buffer.colStep, c.loop.flat = size, false
		}
		c.loop.buffers = append(c.loop.buffers, buffer)
	}
	for _, input := range c.spec.Inputs {
		add(input.DType.Size(), input.Access)
	}
	for _, output := range c.spec.Outputs {
		add(output.DType.Size(), Full)
	}
}

func (c *loopCompiler) findUses() {
	inputs := len(c.spec.Inputs)
	c.values = make([]loopValue, inputs+len(c.spec.Steps))
	for _, output := range c.spec.Outputs {
		c.values[output.Value].lastUse = len(c.values)
	}
	for now := len(c.values) - 1; now >= inputs; now-- {
		if c.values[now].lastUse == 0 {
			continue
		}
		step := c.spec.Steps[now-inputs]
		for _, arg := range step.Args[:step.Op.Arity()] {
			if arg >= now {
				panic(fmt.Sprintf("kernel: loop value %d depends on the later value %d", now, arg))
			}
			c.values[arg].lastUse = max(c.values[arg].lastUse, now)
		}
	}
	for i, input := range c.spec.Inputs {
		if input.Access == Full && input.DType.Size() == 4 {
			c.lastInputUse = max(c.lastInputUse, c.values[i].lastUse)
		}
	}
}

func (c *loopCompiler) emitSteps() {
	for i, step := range c.spec.Steps {
		now := len(c.spec.Inputs) + i
		value := &c.values[now]
		if value.lastUse == 0 {
			continue
		}
		value.placed = true
		if step.Op == OpConst {
			value.place = c.constant(step.Bits)
			continue
		}
		args := step.Args[:step.Op.Arity()]
		for _, arg := range args {
			c.load(arg)
			value.phase = max(value.phase, c.values[arg].phase)
		}
		c.release(args, now)
		value.place = c.destination(now)
		in := c.emit(value.phase, c.set.vectorOps[step.Op], value.place, args...)
		if step.Op == OpRoundRandom { // Its routine takes the mask as a third argument.
			in.args[2], in.splats = c.constant(step.Bits), in.splats|1<<2
		}
	}
}

// constant returns a new splat.
func (c *loopCompiler) constant(bits uint32) loopPlace {
	place := loopPlace{constantBase, int32(4 * len(c.loop.constants))}
	c.loop.constants = append(c.loop.constants, slices.Repeat([]uint32{bits}, splatLanes)...)
	return place
}

// emitOutputs stores the values that were not computed in their outputs.
func (c *loopCompiler) emitOutputs() {
	for _, output := range c.spec.Outputs {
		c.load(output.Value)
	}
	for i, output := range c.spec.Outputs {
		if c.values[output.Value].place != c.outputPlace(i) {
			c.emit(eachStrip, c.set.fromLanes[output.DType], c.outputPlace(i), output.Value)
		}
	}
}

// load makes an input available as lanes, at its first use.
func (c *loopCompiler) load(index int) {
	value := &c.values[index]
	if value.placed {
		return
	}
	input := c.spec.Inputs[index]
	value.placed, value.place = true, bufferPlace(index)
	value.phase = [...]loopPhase{Full: eachStrip, PerRow: eachRow, PerColumn: eachStrip, Single: eachRun}[input.Access]
	move := func(routine vectorFunc, lanes int) {
		src := value.place
		value.place = c.allocate(value.phase)
		c.loop.code[value.phase] = append(c.loop.code[value.phase],
			loopInstruction{routine: routine, dst: value.place, args: [3]loopPlace{src, src, src}, lanes: lanes})
	}
	narrow := input.DType.Size() < 4
	if value.phase != eachStrip {
		if narrow {
			move(c.set.toLanes[input.DType], 1)
		}
		move(c.set.splat, splatLanes)
		return
	}
	// An input that is itself stored has to be set aside, or an earlier output might overwrite it.
	if narrow || value.lastUse == len(c.values) && len(c.spec.Outputs) > 1 {
		move(c.set.toLanes[input.DType], loopStrip)
	}
}

// release frees the strips of the arguments that are used for the last time.
func (c *loopCompiler) release(args []int, now int) {
	for _, arg := range args {
		value := c.values[arg]
		inStrip := value.phase == eachStrip && value.place.base == scratchBase
		if inStrip && value.lastUse == now && !slices.Contains(c.free, value.place) {
			c.free = append(c.free, value.place)
		}
	}
}

// destination chooses where a step puts its value: straight in an output, if that is safe.
func (c *loopCompiler) destination(now int) loopPlace {
	phase := c.values[now].phase
	if phase == eachStrip && now >= c.lastInputUse {
		for i, output := range c.spec.Outputs {
			if output.Value == now && output.DType.Size() == 4 {
				return c.outputPlace(i)
			}
		}
	}
	return c.allocate(phase)
}

// allocate returns scratch for a value: a strip, or a splat that lasts for the whole run.
func (c *loopCompiler) allocate(phase loopPhase) loopPlace {
	if last := len(c.free) - 1; phase == eachStrip && last >= 0 {
		place := c.free[last]
		c.free = c.free[:last]
		return place
	}
	place := loopPlace{scratchBase, int32(c.loop.scratch)}
	c.loop.scratch += 4 * phase.lanes()
	return place
}

func (p loopPhase) lanes() int {
	if p == eachStrip {
		return loopStrip
	}
	return splatLanes
}

func (c *loopCompiler) emit(phase loopPhase, routine vectorFunc, dst loopPlace, args ...int) *loopInstruction {
	in := loopInstruction{routine: routine, dst: dst, args: [3]loopPlace{dst, dst, dst}, lanes: phase.lanes()}
	for i, arg := range args {
		in.args[i] = c.values[arg].place
		if c.values[arg].phase != eachStrip {
			in.splats |= 1 << i
		}
	}
	c.loop.code[phase] = append(c.loop.code[phase], in)
	return &c.loop.code[phase][len(c.loop.code[phase])-1]
}

// spreadPrefetches deals the next strip of every Full buffer out among the instructions, so that memory is busy
// during all of them.
func (l *Loop) spreadPrefetches() {
	var streams []int
	for i, buffer := range l.buffers {
		if buffer.widthStep != 0 {
			streams = append(streams, i)
		}
	}
	code := l.code[eachStrip]
	for i := range code {
		turn, part := i%len(streams), i/len(streams)
		parts := arith.CeilDiv(len(code)-turn, len(streams))
		size := l.buffers[streams[turn]].size
		code[i].ahead = bufferPlace(streams[turn])
		code[i].ahead.offset = int32(size*loopStrip + size*loopStrip*part/parts)
		code[i].aheadStep = arith.CeilDiv(16*size, parts)
	}
}
