package peft

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/pyregex"
	"github.com/shoal/shoal/internal/base/suggest"
	"github.com/shoal/shoal/internal/model/family"
	"github.com/shoal/shoal/nn"
)

// The config's keys that choose modules.
const (
	targetsKey = "lora_target_modules"
	linearKey  = "lora_target_linear"
	layersKey  = "peft_layers_to_transform"
	savedKey   = "lora_modules_to_save"
)

// selectLayers returns the layers that the config asks to adapt. As in PEFT, none is inside a module to save.
func selectLayers(m *family.Model, o Options, modulesToSave []string) ([]*nn.Linear, error) {
	targets, err := targetsOf(m, o)
	if err != nil {
		return nil, err
	}
	for i, index := range o.Layers {
		if !slices.ContainsFunc(m.Params.Linears(), func(l *nn.Linear) bool { return m.LayerOf(l.Name()) == index }) {
			return nil, o.Errorf(fmt.Sprintf("%s[%d]", layersKey, i), "the model has no layer %d; the first is layer 0", index)
		}
	}
	layers := slices.DeleteFunc(adaptable(m, modulesToSave), func(l *nn.Linear) bool {
		inChosenBlock := len(o.Layers) == 0 || slices.Contains(o.Layers, m.LayerOf(l.Name()))
		return !inChosenBlock || !o.TargetLinear && !isTarget(l.Name(), targets)
	})
	if len(layers) == 0 {
		return nil, o.Errorf(targetsKey, "no layer is left to adapt; name layers that are not in %s, and that %s includes",
			savedKey, layersKey)
	}
	return layers, nil
}

func adaptable(m *family.Model, modulesToSave []string) []*nn.Linear {
	return slices.DeleteFunc(m.Params.Linears(), func(l *nn.Linear) bool {
		return isInside(l.Weight.Name(), modulesToSave)
	})
}

// targetsOf returns lora_target_modules as a list, once it has checked that each entry means linear layers.
func targetsOf(m *family.Model, o Options) ([]string, error) {
	targets := o.Targets
	if targets.Regex != "" {
		names, err := matchRegex(m, targets.Regex)
		if err != nil {
			return nil, o.Errorf(targetsKey, "`%s`: %w", targets.Regex, err)
		}
		return names, nil
	}
	for i, target := range targets.Names {
		found := slices.DeleteFunc(modules(m), func(name string) bool { return !isTarget(name, []string{target}) })
		if err := checkLinear(m, found, target); err != nil {
			return nil, o.Errorf(fmt.Sprintf("%s[%d]", targetsKey, i), "`%s`: %w", target, err)
		}
	}
	if len(targets.Names) == 0 {
		return m.LoRATargets(), nil
	}
	return targets.Names, nil
}

func matchRegex(m *family.Model, expression string) (names []string, err error) {
	regex, err := pyregex.Whole(expression)
	if err != nil {
		return nil, err
	}
	names, err = regex.Select(modules(m))
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("as a regex it matches no whole name, such as %s; write a list to match the ends of names",
			m.Params.Linears()[0].Name())
	}
	return names, checkLinear(m, names, expression)
}

// checkLinear returns an error unless a target has found modules, all of which LoRA can adapt.
func checkLinear(m *family.Model, found []string, target string) error {
	linears := layerNames(m.Params.Linears())
	if len(found) == 0 {
		return errors.New("the model has no such layer" + advise(target, leaves(linears)))
	}
	for _, name := range found {
		if !slices.Contains(linears, name) {
			return fmt.Errorf("this version does not support LoRA on embeddings, the head or norms, such as %s; "+
				"train it with %s or unfrozen_parameters", name, savedKey)
		}
	}
	return nil
}

func checkModulesToSave(m *family.Model, o Options) error {
	for i, name := range o.ModulesToSave {
		if len(within(m, []string{name})) == 0 {
			return o.Errorf(fmt.Sprintf("%s[%d]", savedKey, i), "`%s`: the model has no such module%s",
				name, advise(name, leaves(modules(m))))
		}
	}
	return nil
}

func advise(name string, known []string) string {
	return cmp.Or(suggest.Hint(name, known), "; it has "+strings.Join(known, ", "))
}

// isTarget reports whether one of targets is the module's name, or the end of it after a dot.
func isTarget(module string, targets []string) bool {
	return slices.ContainsFunc(targets, func(target string) bool { return strings.HasSuffix("."+module, "."+target) })
}

// isInside reports whether a parameter lies in a module whose name ends with one of ends, after a dot or not.
func isInside(param string, ends []string) bool {
	return slices.ContainsFunc(ends, func(end string) bool { return strings.Contains(param, end+".") })
}

// isWhollyInside is isInside for names that start after a dot, which is how PEFT 0.22 matches modules to save. To it,
// norm does not name input_layernorm, as it does to earlier versions.
func isWhollyInside(param string, ends []string) bool {
	return slices.ContainsFunc(ends, func(end string) bool { return strings.Contains("."+param, "."+end+".") })
}

// within returns the parameters that lie, under any of their names, in the modules to save.
func within(m *family.Model, modulesToSave []string) []*nn.Param {
	return slices.DeleteFunc(m.Params.All(), func(p *nn.Param) bool {
		return p.IsAdapter() || !slices.ContainsFunc(m.Names(p), func(name string) bool {
			return isInside(name, modulesToSave)
		})
	})
}

// modules returns the names of the modules that hold parameters themselves.
func modules(m *family.Model) (names []string) {
	for _, p := range m.Params.All() {
		for _, name := range m.Names(p) {
			names = append(names, moduleOf(name))
		}
	}
	return slices.Compact(names)
}

func moduleOf(param string) string {
	module, _, _ := strings.CutLast(param, ".")
	return module
}

func layerNames(layers []*nn.Linear) (names []string) {
	for _, l := range layers {
		names = append(names, l.Name())
	}
	return names
}

// leaves returns the distinct last parts of names, sorted.
func leaves(names []string) (ends []string) {
	for _, name := range names {
		ends = append(ends, name[strings.LastIndex(name, ".")+1:])
	}
	slices.Sort(ends)
	return slices.Compact(ends)
}

// targetsFor returns a short list of targets that selects just these layers.
func targetsFor(m *family.Model, layers []*nn.Linear, modulesToSave []string) []string {
	names := layerNames(layers)
	short := leaves(names)
	for _, l := range adaptable(m, modulesToSave) {
		if isTarget(l.Name(), short) && !slices.Contains(layers, l) {
			return names
		}
	}
	return short
}
