package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/base/suggest"
)

// A decoder fills a Config from nodes. It goes on after a problem, so that one run shows them all.
type decoder struct {
	Config
	readFile fileReader

	// Values as written, which validate folds into the Config.
	switches  methodSwitches
	trl       trlSettings
	precision struct {
		bf16                             string
		bfloat16, fp16, float16, float32 bool
	}
	checkpointing   string
	baseModelConfig string
	mistralCommon   bool
	fsdp            fsdpSettings
	deepSpeed       deepSpeedSettings

	problems problems
	idle     []string  // keys that have no effect
	skipped  []skipped // keys that draw a warning
}

// decodeMap decodes the entries of the map at key parent, which is empty at the top level.
func (d *decoder) decodeMap(parent string, keys table, entries []entry) {
	d.decodeEntries(parent, keys, entries)
	d.checkRequired(parent, keys)
}

// decodeBlock decodes n, the value of key, which must be a map.
func (d *decoder) decodeBlock(key string, keys table, n *node) error {
	if n.shape != mapping {
		return errExpected("a map", n)
	}
	d.decodeMap(key, keys, n.entries)
	return nil
}

func (d *decoder) decodeEntries(parent string, keys table, entries []entry) {
	for _, k := range keys {
		if k.Class == Honoured && k.Default != "" {
			d.fail(k.Name, k.read(d, k.Name, literal(k.Default)))
		}
	}
	for _, e := range entries {
		if k, known := keys.find(e.name); known {
			d.decodeEntry(parent, k, e)
		} else {
			d.decodeUnknown(parent, keys, e)
		}
	}
}

func (d *decoder) checkRequired(parent string, keys table) {
	for _, k := range keys {
		if key := nested(parent, k.Name); k.required && !d.IsSet(key) && !d.IsSet(k.rival) && !d.problems.concern(key) {
			d.fail(key, errors.New("this key is required; add it"))
		}
	}
}

func nested(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

func (d *decoder) decodeEntry(parent string, k Key, e entry) {
	if e.value.shape == null {
		return
	}
	key := nested(parent, k.Name)
	if first, repeated := d.places[key]; repeated {
		d.failAt(e.at, key, errRepeated(first))
		return
	}
	d.places[key] = e.at
	if k.rival != "" && d.IsSet(k.rival) {
		d.fail(key, fmt.Errorf("%s is set too (%v); keep one of the two", k.rival, d.places[k.rival]))
	}
	switch {
	case k.Class == Honoured:
		d.given = append(d.given, given{key, e.value, k.inner != nil && e.value.shape != scalar})
		d.fail(key, k.read(d, key, e.value))
	case k.Class == NoEffect:
		d.idle = append(d.idle, key)
	case k.switchedOff(e.value):
	case k.read != nil:
		d.fail(key, k.read(d, key, e.value))
	case k.Class == Skipped:
		d.skip(key, k.Doc)
	default:
		d.fail(key, errUnsupported(k.Doc))
	}
}

func (d *decoder) decodeUnknown(parent string, keys table, e entry) {
	key := nested(parent, printable(e.name))
	switch {
	case e.value.aliased:
		// The key is only a home for an anchor.
		d.idle = append(d.idle, key)
	case len(d.problems) >= maxProblems:
		d.failAt(e.at, key, errors.New("unknown key")) // it is only counted, and advice is slow to find
	default:
		d.failAt(e.at, key, errors.New("unknown key"+d.adviseOnUnknown(parent, keys, e.name)))
	}
}

// adviseOnUnknown tells a key that is indented wrongly from one that is misspelt.
func (d *decoder) adviseOnUnknown(parent string, keys table, name string) string {
	inDeepSpeed := strings.HasPrefix(parent, deepSpeedKey)
	_, deepSpeedTopLevel := d.deepSpeedKeys().find(name)
	switch _, topLevel := d.keys().find(name); {
	case inDeepSpeed && deepSpeedTopLevel:
		return " here; it belongs at the top level of the DeepSpeed config"
	case inDeepSpeed && topLevel:
		return " here; it belongs at the top level of the YAML"
	case name == "output_router_logits" || name == "router_aux_loss_coef":
		return " here; it is a field of the model, so put it under model_config"
	case parent != "" && topLevel:
		return " here; it belongs at the top level, without indentation"
	}
	if hint := suggest.Hint(name, keys.names()); hint != "" {
		return hint
	}
	if _, inDataset := datasetKeys(new(Dataset)).find(name); inDataset && !inDeepSpeed {
		return " here; it belongs in an entry of datasets"
	}
	if _, inTRL := d.trlKeys().find(name); inTRL && parent == "" {
		return " here; it belongs in the block trl"
	}
	return "; remove it, or look it up in docs/config.md"
}

func errRepeated(first place) error {
	return fmt.Errorf("already set at %v; keep one of the two", first)
}

// errConflict reports that a value contradicts the one that the other key has.
func (d *decoder) errConflict(value any, other string, otherValue any) error {
	return fmt.Errorf("%v conflicts with %s, which is %v; remove one of the two", value, d.cite(other), otherValue)
}

func errUnsupported(feature string) error {
	return fmt.Errorf("this version does not support %s; remove the setting", feature)
}

func (d *decoder) readOptimArgs(key string, n *node) error {
	const want = "a map, or text such as momentum=0.9,nesterov=true"
	if n.shape == list {
		return errExpected(want, n)
	}
	entries := slices.Clone(n.entries)
	for pair := range strings.FieldsFuncSeq(n.text, func(r rune) bool { return r == ',' }) {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return errExpected(want, n)
		}
		entries = append(entries, entry{strings.TrimSpace(name), d.places[key], literal(strings.TrimSpace(value))})
	}
	d.decodeMap(key, optimArgKeys(&d.OptimArgs), entries)
	return nil
}

func (d *decoder) readPlugins(key string, n *node) error {
	if n.shape != list {
		return errExpected("a list", n)
	}
	for _, plugin := range n.items {
		if k, known := pluginKeys().find(plugin.text[strings.LastIndex(plugin.text, ".")+1:]); known {
			d.decodeEntry("", k, entry{k.Name, plugin.at, plugin})
		} else if plugin.shape != null {
			d.failAt(plugin.at, key, errUnsupported("the plugin "+plugin.String()))
		}
	}
	return nil
}

func (d *decoder) readBaseModelConfig(_ string, n *node) (err error) {
	d.baseModelConfig, err = path.parse(n)
	return err
}
