package checkpoint

import (
	"fmt"
	"maps"
	"slices"
	"strings"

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
		return v.boxes(offset, part, 0, box{offset, part.Shape()}.height(), func(b box, rows *tensor.Tensor) error {
			return c.read(v.Tensor, b.offset, rows, nil)
		})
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
	return ok && c.covers(name, box{make([]int, len(shape)), shape})
}

func (c *Checkpoint) covers(name string, b box) bool {
	missing := b.size.Len()
	for _, ch := range c.chunks[name] {
		missing -= ch.intersect(b).size.Len()
	}
	return missing == 0
}

// Fill fills dst with the box of a parameter that starts at offset. What the checkpoint lacks comes from frozen, and is
// an error if that is nil.
func (c *Checkpoint) Fill(param string, offset []int, dst *tensor.Tensor, frozen nn.Reader) error {
	return c.read(WeightName(param), offset, dst, frozen)
}

func (c *Checkpoint) read(name string, offset []int, dst *tensor.Tensor, frozen nn.Reader) error {
	wanted := box{offset, dst.Shape()}
	if shape, ok := c.manifest.Shapes[name]; ok && !wanted.within(shape) {
		return fmt.Errorf("%s: %s lies outside the shape %v", c.Dir, wanted.key(name), shape)
	}
	if !c.covers(name, wanted) {
		if frozen == nil {
			return fmt.Errorf("%s lacks some of %s", c.Dir, wanted.key(name))
		}
		if err := frozen(offset, dst); err != nil {
			return err
		}
	}
	for _, ch := range c.chunks[name] {
		if err := ch.readInto(dst, wanted); err != nil {
			return err
		}
	}
	return nil
}

// readInto copies what the chunk has of the wanted box into dst, which holds that box.
func (ch chunk) readInto(dst *tensor.Tensor, wanted box) error {
	both := ch.intersect(wanted)
	if both.size.Len() == 0 {
		return nil
	}
	read := func(to []byte, b box) error {
		b = b.from(ch.offset)
		return ch.part.Read(to, ch.info.Name, dst.DType(), safetensors.Box{Offset: b.offset, Size: b.size})
	}
	rows := both.height()
	rowBytes := both.size.Len() / rows * dst.DType().Size()
	if rowBytes == len(dst.Bytes())/wanted.height() { // whole rows go straight into place
		first := 0
		if len(both.offset) > 0 {
			first = both.offset[0] - wanted.offset[0]
		}
		return read(dst.Bytes()[first*rowBytes:][:rows*rowBytes], both)
	}
	step := min(rows, max(1, bufferBytes/rowBytes))
	buffer := make([]byte, step*rowBytes)
	for first := 0; first < rows; first += step {
		some := both.rows(first, min(first+step, rows))
		data := buffer[:some.height()*rowBytes]
		if err := read(data, some); err != nil {
			return err
		}
		some.from(wanted.offset).paste(dst.Bytes(), wanted.size, data)
	}
	return nil
}
