package config

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// A Setting is a key with the value that a run uses.
type Setting struct {
	Key    string // a nested one is written like "datasets[0].path"
	Value  string
	Source string // the file and line, or the flag; empty for a default
}

// given is an honoured key as it was written. Credentials belong to the other keys, so those are never kept.
type given struct {
	key   string
	value *node
	block bool // each of its own keys is given, or is not honoured
}

// Resolved lists the settings of the run in the order of [Keys], with defaults and derived values filled in. It is
// meant to be published with the model, so it has only honoured keys, and masks what looks like a credential.
func (c *Config) Resolved() (settings []Setting) {
	d := &decoder{Config: *c, checkpointing: strconv.FormatBool(c.GradientCheckpointing)}
	if c.Objective.GRPO.NormalizeEach {
		d.Objective.Method = gdpo
	}
	d.precision.bf16 = strconv.FormatBool(c.BF16)
	add := func(key, value string) {
		s := Setting{Key: key, Value: Redact(value)}
		if c.IsSet(key) {
			s.Source = c.placeOf(key).String()
		}
		settings = append(settings, s)
	}
	for _, k := range d.keys() {
		written := slices.ContainsFunc(c.given, func(g given) bool { return g.key == k.Name })
		switch field := reflect.Indirect(reflect.ValueOf(k.field)); {
		case !field.IsValid() || !field.Comparable():
		case k.Name == "rl_beta" && c.Objective.Method == GRPO, // whose default is another
			!field.IsZero(), !written && c.IsSet(k.Name) && k.Type != "bool": // the last by the DeepSpeed config
			add(k.Name, fmt.Sprint(field))
			continue
		case !written && k.Default != "" && !c.IsSet(k.Name):
			add(k.Name, k.Default)
		}
		for _, g := range c.given {
			if !g.block && g.key[:strings.IndexAny(g.key+".", ".[")] == k.Name {
				add(g.key, cmp.Or(g.value.text, g.value.spell(nil, true)))
			}
		}
	}
	return settings
}
