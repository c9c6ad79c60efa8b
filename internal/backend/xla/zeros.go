package xla

import (
	"github.com/shoal/shoal/internal/backend/xla/hlo"
	"github.com/shoal/shoal/internal/backend/xla/pjrt"
	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/tensor"
)

// uploadedZeros is the most bytes that are quicker to send than to compile for. An optimizer's state has many gigabytes.
const uploadedZeros = 1 << 20

// zero gives a variable zeros on each rank where it has no buffer yet.
func (t *team) zero(v *ir.Variable) error {
	buffers, err := t.makeZeros(v.Type())
	for rank, b := range buffers {
		if err == nil && t.variables[rank][v] == 0 {
			t.variables[rank][v] = b
		} else {
			t.client.Free(b)
		}
	}
	return err
}

// makeZeros returns a buffer for each rank, and after an error for some.
func (t *team) makeZeros(of ir.Type) (buffers []pjrt.Buffer, _ error) {
	dims := fullBucket.sizes(of.Shape)
	if of.Bytes() <= uploadedZeros {
		for rank := range t.calls {
			b, err := t.client.Upload(rank, tensor.New(of.DType, dims...))
			buffers = append(buffers, b)
			if err != nil {
				return buffers, err
			}
		}
		return buffers, nil
	}
	filler, err := t.program.filler(hlo.Type{Element: hlo.ElementOf(of.DType), Dims: dims})
	if err != nil {
		return nil, err
	}
	results, wait, err := filler.Execute(make([][]pjrt.Buffer, len(t.calls)))
	if err != nil {
		return nil, err
	}
	for _, list := range results {
		buffers = append(buffers, list[0])
	}
	return buffers, wait()
}

// filler returns the program that makes zeros of a type.
func (p *Program) filler(t hlo.Type) (*pjrt.Executable, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.zeros[t.String()] == nil {
		var m hlo.Module
		c, err := p.device.compile(m.Finish([]hlo.Value{m.Full(t, 0)}, nil, p.grid.Size()), 1, p.grid.Size(), 0)
		if err != nil {
			return nil, err
		}
		p.zeros[t.String()] = &region{compiled: c}
	}
	return p.zeros[t.String()].executable, nil
}
