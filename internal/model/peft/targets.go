package peft

import (
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
)

// gateUpLeaf ends the name of the experts' parameter that has two layers' rows.
const gateUpLeaf = "gate_up_proj"

// A target is a weight that LoRA can adapt: that of a linear layer, stacked experts, or a router.
type target struct {
	weight  *nn.Param
	layer   *nn.Linear  // or nil, if PEFT knows the weight as a parameter
	experts *nn.Experts // or nil
}

// allTargets lists the linear layers, and then the others.
func allTargets(m *family.Model) (targets []target) {
	taken := map[*nn.Param]bool{}
	for _, l := range m.Params.Linears() {
		targets, taken[l.Weight] = append(targets, target{weight: l.Weight, layer: l}), true
	}
	for _, p := range m.Params.All() {
		if isRouter := isTarget(p.Name(), []string{"gate.weight", "router.weight"}); isRouter && !taken[p] {
			targets = append(targets, target{weight: p})
		}
	}
	for _, e := range m.Params.AllExperts() {
		targets = append(targets, target{weight: e.Weight, experts: e})
	}
	return targets
}

// adaptable leaves out the targets inside a module to save, as PEFT does.
func adaptable(m *family.Model, modulesToSave []string) []target {
	return slices.DeleteFunc(allTargets(m), func(t target) bool { return isInside(t.weight.Name(), modulesToSave) })
}

// name is what PEFT's config calls the target.
func (t target) name() string {
	if t.layer != nil {
		return t.layer.Name()
	}
	return t.weight.Name()
}

// stem starts the names of the target's A and B as parameters.
func (t target) stem() string { return strings.TrimSuffix(t.weight.Name(), ".weight") }

func (t target) isLayer() bool { return t.layer != nil }

func (t target) isParameter() bool { return t.layer == nil }

func (t target) isGateUp() bool { return t.experts != nil && isTarget(t.name(), []string{gateUpLeaf}) }

// modules returns the names by which target_modules selects the target. It takes both of two to select it.
func (t target) modules(h habits) []string {
	module := moduleOf(t.weight.Name())
	switch {
	case t.isLayer():
		return []string{module}
	case h.gate == "":
		return nil
	case t.isGateUp():
		return []string{module + "." + h.gate, module + "." + h.up}
	case t.experts != nil:
		return []string{module + "." + h.down}
	}
	return []string{module}
}

func (t target) addLoRA(options nn.LoRA) (a, b *nn.Param) {
	if t.isLayer() {
		return t.layer.AddLoRA(options)
	}
	options.Dropout = 0 // axolotl saves adapters whose dropout only their layers had
	if t.experts != nil {
		return t.experts.AddLoRA(options)
	}
	return t.weight.AddLoRA(options)
}

// only returns the targets that pass a test.
func only(targets []target, keep func(target) bool) []target {
	return slices.DeleteFunc(slices.Clone(targets), func(t target) bool { return !keep(t) })
}

func targetNames(targets []target) (names []string) {
	for _, t := range targets {
		names = append(names, t.name())
	}
	return names
}

// shortNames returns a short list that selects just the chosen targets, which are all layers or all parameters.
func shortNames(m *family.Model, chosen []target, modulesToSave []string) []string {
	h := habitsOf(m)
	all := slices.Concat(only(adaptable(m, modulesToSave), target.isLayer), only(allTargets(m), target.isParameter))
	for _, parts := range []int{1, 2} {
		short := endings(targetNames(chosen), parts)
		isStray := func(t target) bool {
			names := t.modules(h)
			if len(chosen) > 0 && chosen[0].isParameter() {
				names = []string{t.weight.Name()}
			} else if t.isParameter() { // even a chosen one, since PEFT would change its rank
				return anyIsTarget(names, short)
			}
			return anyIsTarget(names, short) && !slices.Contains(chosen, t)
		}
		if !slices.ContainsFunc(all, isStray) && !slices.Contains(short, "weight") {
			return short
		}
	}
	return targetNames(chosen)
}

// endings returns the distinct ends of names that have that many parts, sorted.
func endings(names []string, parts int) []string {
	ends := []string{}
	for _, name := range names {
		all := strings.Split(name, ".")
		ends = append(ends, strings.Join(all[max(0, len(all)-parts):], "."))
	}
	slices.Sort(ends)
	return slices.Compact(ends)
}
