package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
)

// The keys of a DeepSpeed config nest under deepSpeedKey, whether they are in a file or in place.
const (
	deepSpeedKey   = "deepspeed"
	globalBatchKey = deepSpeedKey + ".train_batch_size"
	zeroStageKey   = deepSpeedKey + ".zero_optimization.stage"
	optimizerKey   = deepSpeedKey + ".optimizer"
	schedulerKey   = deepSpeedKey + ".scheduler"
)

// deepSpeedSettings holds what a DeepSpeed config says, until the rest of it is known.
type deepSpeedSettings struct {
	root           *node // nil without a DeepSpeed config
	decoupledDecay bool
	minRate        float64 // the learning rate that the warm-up starts from
}

// readDeepSpeed only fetches the config, since its values are weighed against the whole YAML.
func (d *decoder) readDeepSpeed(key string, n *node) error {
	switch {
	case (Key{}).switchedOff(n):
		return nil
	case n.shape == mapping:
		d.deepSpeed.root = n
		return nil
	case n.shape == list:
		return errExpected("the path of a JSON file, or a map", n)
	}
	file, err := path.parse(n)
	if err != nil {
		return err
	}
	origin, text, err := d.fetchDeepSpeed(file)
	if err != nil {
		return err
	}
	root, err := readJSON(origin, text)
	switch {
	case err != nil:
		d.problems.add(d.placeOf(key), key, err)
	case root.shape != mapping:
		d.problems.add(d.placeOf(key), key, root.at.errorf("", "%w", errExpected("a JSON object", root)))
	default:
		d.deepSpeed.root = root
	}
	return nil
}

// fetchDeepSpeed returns the text of file, or of its built-in equivalent if it is absent.
func (d *decoder) fetchDeepSpeed(file string) (origin place, text string, err error) {
	data, err := d.readFile(file)
	if !errors.Is(err, fs.ErrNotExist) {
		return place{source: file, line: 1}, string(data), err
	}
	stock, err := findStock(file)
	if err != nil {
		return place{}, "", err
	}
	d.notice(deepSpeedKey, fmt.Sprintf("%q does not exist; using the built-in equivalent: %v", file, stock))
	return place{source: "the built-in " + stock.Name}, stock.json(), nil
}

// applyDeepSpeed decodes the DeepSpeed config, if there is one, on top of the YAML.
func (d *decoder) applyDeepSpeed() {
	if d.deepSpeed.root == nil {
		return
	}
	d.Sharding.Persistence = Persistence{Elements: 1e5}
	d.deepSpeed.decoupledDecay = true
	idleInYAML := d.idle
	d.idle = nil
	d.decodeMap(deepSpeedKey, d.deepSpeedKeys(), d.deepSpeed.root.entries)
	if len(d.idle) > 0 {
		d.notice(deepSpeedKey, noEffect+strings.ReplaceAll(strings.Join(d.idle, ", "), deepSpeedKey+".", ""))
	}
	d.idle = idleInYAML

	for _, key := range []string{optimizerKey, schedulerKey} {
		if d.IsSet(key) && !d.IsSet(key+".type") && !d.problems.concern(key) {
			d.fail(key, errors.New(`the block has no "type"; add one, or remove the block`))
		}
	}
	if !d.deepSpeed.decoupledDecay && d.WeightDecay > 0 {
		d.fail(optimizerKey+".params.adam_w_mode", fmt.Errorf(
			"this version does not support false, which adds %s to Adam's gradient; write true, or set the decay to 0",
			d.cite("weight_decay")))
	}
	d.validateDeepSpeedScheduler()
}

// orAuto lets k take "auto", which leaves the setting to the YAML.
func (k Key) orAuto() Key {
	read := k.read
	k.words = slices.Concat(k.words, []string{"auto"})
	k.read = func(d *decoder, key string, n *node) error {
		if isAuto(n) {
			return nil
		}
		return read(d, key, n)
	}
	return k
}

func isAuto(n *node) bool { return strings.EqualFold(n.text, "auto") }

// mirror returns a DeepSpeed key that says what yamlKey does, whose value is in field.
func mirror[V comparable](name, yamlKey string, field *V, kind kind[V]) Key {
	read := func(d *decoder, key string, n *node) error {
		value, err := kind.parse(n)
		switch {
		case err != nil:
			return err
		case !d.IsSet(yamlKey):
			*field = value
			d.adopt(yamlKey, key)
		case *field != value && !d.problems.concern(yamlKey):
			return d.errConflict(n, yamlKey, *field)
		}
		return nil
	}
	return Key{Name: name, Type: kind.name, Doc: "The same setting as " + yamlKey + " in the YAML.", words: kind.words,
		read: read}
}

// adopt marks yamlKey as set by the DeepSpeed config's key.
func (d *decoder) adopt(yamlKey, key string) {
	at := d.placeOf(key)
	at.key = cmp.Or(at.key, key)
	d.places[yamlKey] = at
}

func (d *decoder) readBetas(key string, n *node) error {
	if len(n.items) != 2 {
		return errExpected("a list of two numbers", n)
	}
	for i, field := range []*float64{&d.AdamBeta1, &d.AdamBeta2} {
		d.fail(key, mirror("", fmt.Sprint("adam_beta", i+1), field, belowOne).orAuto().read(d, key, n.items[i]))
	}
	return nil
}

// readBF16 weighs bf16.enabled against the three keys of the YAML that speak of bf16.
func (d *decoder) readBF16(key string, n *node) error {
	on, err := boolean.parse(n)
	switch p := &d.precision; {
	case err != nil:
		return err
	case on && p.float32:
		return d.errConflict(n, "float32", true)
	case !on && p.bfloat16:
		return d.errConflict(n, "bfloat16", true)
	case p.bf16 == strconv.FormatBool(!on):
		return d.errConflict(n, "bf16", p.bf16)
	case p.bf16 == "auto":
		p.bf16 = strconv.FormatBool(on)
		d.adopt("bf16", key)
	}
	return nil
}

func (d *decoder) readFP16(key string, n *node) error {
	on, err := boolean.parse(n)
	switch {
	case err != nil:
		return err
	case on && d.precision.float32:
		return d.errConflict(n, "float32", true)
	case !on && d.precision.float16:
		return d.errConflict(n, "float16", true)
	}
	return mirror("", "fp16", &d.precision.fp16, boolean).read(d, key, n)
}

func (d *decoder) readPersistence(_ string, n *node) error {
	if isAuto(n) {
		d.Sharding.Persistence = Persistence{PerHidden: 10}
		return nil
	}
	elements, err := integer(0, maxExact).parse(n)
	d.Sharding.Persistence = Persistence{Elements: elements}
	return err
}

func (d *decoder) readOffloadDevice(key string, n *node) error {
	offload, err := choice([]spelling[bool]{{false, "none"}, {true, "cpu"}}, "nvme").parse(n)
	if offload {
		d.noticeOffload(key)
	}
	return err
}
