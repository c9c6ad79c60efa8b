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
	targetsKey    = "lora_target_modules"
	parametersKey = "lora_target_parameters"
	linearKey     = "lora_target_linear"
	layersKey     = "peft_layers_to_transform"
	savedKey      = "lora_modules_to_save"
)

// A selection is the targets that a config asks for.
type selection struct {
	targets []target
	// joinsGateAndUp says that it names the experts' gate and up as two layers.
	joinsGateAndUp bool
}

// selectTargets returns what the config asks to adapt. As in PEFT, none of that is inside a module to save.
func selectTargets(m *family.Model, o Options, modulesToSave []string) (s selection, err error) {
	named, err := namedModules(m, o)
	if err == nil {
		err = cmp.Or(checkParameters(m, o), checkBlocks(m, o))
	}
	if err != nil {
		return s, err
	}
	h := habitsOf(m)
	for _, t := range adaptable(m, modulesToSave) {
		if len(o.Layers) > 0 && !slices.Contains(o.Layers, m.LayerOf(t.name())) {
			continue
		}
		modules := t.modules(h)
		found := slices.DeleteFunc(slices.Clone(modules), func(name string) bool { return !named[name] })
		switch {
		case len(found) > 0 && len(found) < len(modules):
			return s, o.Errorf(targetsKey, "the experts' %s and %s are one parameter, %s; name both or neither",
				h.gate, h.up, t.name())
		case len(found) == 0 && !anyIsTarget(m.Aliases(t.weight.Name()), o.Parameters):
			continue
		case isTarget(t.name(), h.refused):
			return s, o.Errorf(targetsKey, "PEFT could not load an adapter of %s in a %s model; leave that layer out",
				t.name(), m.Type())
		}
		s.targets, s.joinsGateAndUp = append(s.targets, t), s.joinsGateAndUp || len(found) > 1
	}
	if !slices.ContainsFunc(s.targets, func(t target) bool { return !t.weight.IsFixed() }) {
		return s, o.Errorf(targetsKey, "no layer is left to adapt; name layers that are not in %s, and that %s includes",
			savedKey, layersKey)
	}
	return s, nil
}

func checkBlocks(m *family.Model, o Options) error {
	targets := allTargets(m)
	for i, index := range o.Layers {
		if !slices.ContainsFunc(targets, func(t target) bool { return m.LayerOf(t.name()) == index }) {
			return o.Errorf(fmt.Sprintf("%s[%d]", layersKey, i), "the model has no layer %d; the first is layer 0", index)
		}
	}
	return nil
}

func checkParameters(m *family.Model, o Options) error {
	targets := allTargets(m)
	for i, name := range o.Parameters {
		if slices.ContainsFunc(targets, func(t target) bool { return anyIsTarget(m.Aliases(t.weight.Name()), []string{name}) }) {
			continue
		}
		key, known := fmt.Sprintf("%s[%d]", parametersKey, i), endings(targetNames(only(targets, target.isParameter)), 2)
		if len(known) == 0 {
			return o.Errorf(key, "`%s`: the model has no experts; name its layers in %s", name, targetsKey)
		}
		return o.Errorf(key, "`%s`: the model has no such experts or router%s", name, advise(name, known))
	}
	return nil
}

// namedModules returns the modules that the config names, once it has checked that LoRA can adapt them.
func namedModules(m *family.Model, o Options) (map[string]bool, error) {
	h, targets, named := habitsOf(m), allTargets(m), map[string]bool{}
	var known []string
	for _, t := range targets {
		known = append(known, t.modules(h)...)
	}
	candidates := slices.Concat(known, modules(m))
	add := func(found []string) error {
		for _, name := range found {
			if !slices.Contains(known, name) {
				return cannotAdapt(m, name)
			}
			named[name] = true
		}
		return nil
	}
	ending := func(names []string, ends ...string) []string {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !anyIsTarget(m.Aliases(name), ends) })
	}
	if regex := o.Targets.Regex; regex != "" {
		found, err := matchRegex(m, regex, candidates)
		if err := cmp.Or(err, add(found)); err != nil {
			return nil, o.Errorf(targetsKey, "`%s`: %w", regex, err)
		}
	}
	for i, end := range o.Targets.Names {
		found := ending(candidates, end)
		err := add(found)
		if len(found) == 0 {
			err = noSuchLayer(m, end, known)
		}
		if err != nil {
			return nil, o.Errorf(fmt.Sprintf("%s[%d]", targetsKey, i), "`%s`: %w", end, err)
		}
	}
	var implied []string
	switch {
	case o.Targets.AllLinear:
		implied = known
	case o.TargetLinear: // axolotl lists the layers' last names, which the experts may share
		implied = ending(known, endings(targetNames(only(targets, target.isLayer)), 1)...)
	case len(named) == 0 && len(o.Parameters) == 0:
		implied = ending(known, m.LoRATargets()...)
	}
	return named, add(slices.DeleteFunc(slices.Clone(implied), func(name string) bool { return isTarget(name, h.refused) }))
}

func matchRegex(m *family.Model, expression string, candidates []string) (names []string, err error) {
	regex, err := pyregex.Whole(expression)
	if err != nil {
		return nil, err
	}
	for _, name := range candidates {
		matched, err := regex.Select(m.Aliases(name))
		if err != nil {
			return nil, err
		}
		if len(matched) > 0 {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("as a regex it matches no whole name, such as %s; write a list to match the ends of names",
			m.Params.Linears()[0].Name())
	}
	return names, nil
}

func noSuchLayer(m *family.Model, end string, known []string) error {
	problem := "the model has no such layer" + advise(end, endings(known, 1))
	if len(m.Params.AllExperts()) > 0 && !strings.HasSuffix(problem, "?") {
		problem += "; the routed experts are not layers, so " + expertsRemedy(m)
	}
	return errors.New(problem)
}

func cannotAdapt(m *family.Model, module string) error {
	var held []string
	for _, t := range allTargets(m) {
		if moduleOf(t.weight.Name()) == module {
			held = append(held, t.name())
		}
	}
	if held != nil {
		return fmt.Errorf("%s is not a linear layer; list %s in %s",
			module, strings.Join(endings(held, 2), " and "), parametersKey)
	}
	return fmt.Errorf("this version does not support LoRA on embeddings, the head, norms or convolutions, such as %s; "+
		"train it with %s or unfrozen_parameters", module, savedKey)
}

func expertsRemedy(m *family.Model) string {
	stacked := only(allTargets(m), func(t target) bool { return t.experts != nil })
	return fmt.Sprintf("to adapt them, set %s: [%s]", parametersKey, strings.Join(endings(targetNames(stacked), 2), ", "))
}

func checkModulesToSave(m *family.Model, o Options) error {
	for i, name := range o.ModulesToSave {
		if len(within(m, []string{name})) == 0 && !family.IsLanguageHead(name) {
			return o.Errorf(fmt.Sprintf("%s[%d]", savedKey, i), "`%s`: the model has no such module%s",
				name, advise(name, endings(modules(m), 1)))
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

func anyIsTarget(names, targets []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return isTarget(name, targets) })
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
