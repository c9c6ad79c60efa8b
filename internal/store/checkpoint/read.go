package checkpoint

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/format/box"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/tensor"
)

const weightsPrefix = "weights/"

// StepsName is the name of the scalar that counts the optimizer's updates.
const StepsName = "optimizer/step"

// WeightName returns the name of the tensor that holds a parameter.
func WeightName(param string) string { return weightsPrefix + param }

// StateName returns the name of the tensor that holds a slot of the optimizer's state for a parameter.
func StateName(slot, param string) string { return "optimizer/" + slot + "/" + param }

// Restore fills a rank's part of v. It reads only the boxes that the part needs, whatever layout wrote them.
func (c *Checkpoint) Restore(storage nn.Storage, v Variable) error {
	return storage.Fill(v.Variable, func(offset []int, part *tensor.Tensor) error {
		if shape, ok := c.manifest.Shapes[v.Tensor]; !ok || !slices.Equal(shape, v.Whole) {
			return fmt.Errorf("%s has no tensor %s of shape %v", c.Dir, v.Tensor, v.Whole)
		}
		read := func(rows box.Part) error { return c.read(v.Tensor, rows, nil) }
		return v.boxes(box.At(offset, part), 0, height(part.Shape()), read)
	})
}

// Tensors describes the parameters of which some rows or all trained, by their own names, and sorted by them.
func (c *Checkpoint) Tensors() []safetensors.Info {
	var weights []safetensors.Info
	for _, name := range slices.Sorted(maps.Keys(c.chunks)) {
		if param, ok := strings.CutPrefix(name, weightsPrefix); ok {
			shape := slices.Clone(c.manifest.Shapes[name])
			weights = append(weights, safetensors.Info{Name: param, DType: c.chunks[name][0].info.DType, Shape: shape})
		}
	}
	return weights
}

// Holds reports whether the checkpoint has every element of a parameter.
func (c *Checkpoint) Holds(param string) bool {
	name := WeightName(param)
	shape, ok := c.manifest.Shapes[name]
	return ok && c.covers(name, box.Whole(shape))
}

func (c *Checkpoint) covers(name string, b box.Box) bool {
	missing := b.Size.Len()
	for _, ch := range c.chunks[name] {
		missing -= ch.Intersect(b).Size.Len()
	}
	return missing == 0
}

// Fill fills dst with the box of a parameter that starts at offset. What the checkpoint lacks comes from frozen, and is
// an error if that is nil.
func (c *Checkpoint) Fill(param string, offset []int, dst *tensor.Tensor, frozen nn.Reader) error {
	return c.read(WeightName(param), box.At(offset, dst), frozen)
}

func (c *Checkpoint) read(name string, dst box.Part, frozen nn.Reader) error {
	if shape, ok := c.manifest.Shapes[name]; ok && !dst.Within(shape) {
		return fmt.Errorf("%s: %s lies outside the shape %v", c.Dir, keyOf(name, dst.Box), shape)
	}
	if !c.covers(name, dst.Box) {
		if frozen == nil {
			return fmt.Errorf("%s does not hold every element of %s", c.Dir, keyOf(name, dst.Box))
		}
		if err := frozen(dst.Offset, dst.Tensor); err != nil {
			return err
		}
	}
	for _, ch := range c.chunks[name] {
		if err := ch.readInto(dst); err != nil {
			return err
		}
	}
	return nil
}

// readInto copies what the chunk has of dst's box into it.
func (ch chunk) readInto(dst box.Part) error {
	both := ch.Intersect(dst.Box)
	if both.Size.Len() == 0 {
		return nil
	}
	if len(both.Size) == 0 {
		return ch.fill(dst)
	}
	rows, row := both.Size[0], both.Size[1:]
	if slices.Equal(row, dst.Size[1:]) { // whole rows go straight into place
		first := both.Offset[0] - dst.Offset[0]
		return ch.fill(rowsOf(dst, first, first+rows))
	}
	step := min(rows, max(1, bufferBytes/(row.Len()*dst.DType().Size())))
	buffer := box.At(both.Offset, tensor.New(dst.DType(), append([]int{step}, row...)...))
	for first := 0; first < rows; first += step {
		some := rowsOf(buffer, 0, min(step, rows-first))
		some.Offset[0] += first
		if err := ch.fill(some); err != nil {
			return err
		}
		dst.CopyFrom(some)
	}
	return nil
}

// fill reads a part that lies within the chunk.
func (ch chunk) fill(p box.Part) error {
	offset := slices.Clone(p.Offset)
	for d, start := range ch.Offset {
		offset[d] -= start
	}
	return ch.part.Read(p.Bytes(), ch.info.Name, p.DType(), safetensors.Box{Offset: offset, Size: p.Size})
}
