package peft

import (
	"cmp"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
)

// The parts of a stored tensor's name that PEFT adds.
const (
	prefix    = "base_model.model."
	baseLayer = ".base_layer"
	suffixA   = ".lora_A.weight"
	suffixB   = ".lora_B.weight"
)

// keys returns the names in WeightsFile, without prefix, of the LoRAs of the targets and of the parameters that lie in
// the same modules, by their names as parameters.
//
// PEFT wraps a module once for each of its adapted parameters, in their order. Each wrapper holds one pair and, as its
// base_layer, the rest. So only their depth tells the pairs of a module apart.
func keys(m *family.Model, targets []target) map[string]string {
	keys, depths, swapped := map[string]string{}, map[string]int{}, habitsOf(m).swapped
	for _, t := range slices.Backward(targets) {
		module := moduleOf(t.weight.Name())
		wrapper := module + strings.Repeat(baseLayer, depths[module])
		a, b := wrapper+suffixA, wrapper+suffixB
		if swapped && t.experts != nil {
			a, b = b, a
		}
		keys[t.stem()+suffixA], keys[t.stem()+suffixB] = a, b
		depths[module]++
	}
	for name, p := range m.ByName() {
		if module, leaf, _ := strings.CutLast(name, "."); !p.IsAdapter() && depths[module] > 0 {
			keys[name] = module + strings.Repeat(baseLayer, depths[module]) + "." + leaf
		}
	}
	return keys
}

// slabOf returns how WeightsFile holds a parameter. PEFT's A has one expert's rows after another, whereas the experts
// take turns in the columns of its B.
func slabOf(m *family.Model, name string, p *nn.Param) family.Slab {
	if !p.IsAdapter() || p.Experts() == 0 {
		return m.InMemory(name, p)
	}
	h := habitsOf(m)
	var order family.Order
	switch isA := strings.HasSuffix(p.Name(), suffixA); {
	case isA && h.swapped:
		order = "c re"
	case isA:
	case h.swapped:
		order = "ec r"
	case h.alternating && strings.HasSuffix(p.Name(), gateUpLeaf+suffixB):
		return family.NewSlab(name, p, "rh ce", true)
	default:
		order = "r ce"
	}
	return family.NewSlab(name, p, order, false)
}

// Tensors lists what WeightsFile must hold: the LoRAs, the modules to save, and every parameter that may differ from the
// base model's. Those are the ones that train, those that the adapter came with, and changed. A tied one is listed under
// both names.
func (a *Adapter) Tensors(changed []*nn.Param) (tensors []family.Slab) {
	keys, whole := keys(a.model, a.targets), a.Whole()
	for _, p := range a.model.Params.All() {
		names := a.model.Names(p)
		differs := a.start.Has(names) || len(p.Training()) > 0 || slices.Contains(changed, p)
		if !differs && !p.IsAdapter() && !slices.Contains(whole, p) {
			continue
		}
		for _, name := range names {
			tensors = append(tensors, slabOf(a.model, prefix+a.model.AdapterName(cmp.Or(keys[name], name)), p))
		}
	}
	return tensors
}
