package config

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/base/host"
)

// Following returns the config for a verb that uses what a run has left. The model and the rows are those of
// the run's recipe, except where a flag says otherwise, and all else is as in c. It also returns the keys of c that it
// passes over. Messages name the recipe as source.
func (c *Config) Following(r Recipe, source string) (_ *Config, passedOver []string, err error) {
	d := &decoder{Config: Config{file: c.file, places: map[string]place{}, flags: c.flags}}
	d.folder, d.ownRewards = c.folder, c.ownRewards
	entries, passedOver := d.merge(c, r, place{source: source})
	d.decodeEntries("", d.keys(), entries)
	if !c.IsModelOnly() {
		d.checkRequired("", d.recipeKeys())
	}
	f, err := d.finish()
	if own := c.Objective.Own; err == nil && own != nil { // no recipe can hold it
		f, err = f.WithObjective(*own)
	}
	if err != nil {
		return nil, nil, err
	}
	// A DeepSpeed config may have had a say in these.
	f.BF16, f.BF16IsAuto, f.MicroBatchSize, f.EvalBatchSize = c.BF16, c.BF16IsAuto, c.MicroBatchSize, c.EvalBatchSize
	f.useTemplate(r.Template)
	f.locate(r, c)
	for _, ds := range slices.Concat(c.Datasets, c.TestDatasets) {
		if ds.Rows == nil {
			continue
		}
		if filled, err := f.WithRows(ds.Path, ds.Rows); err == nil { // the run need not have used them
			f = filled
		}
	}
	return f, passedOver, nil
}

// merge returns the entries that [Config.Following] decodes, and the keys of c that the recipe overrules.
func (d *decoder) merge(c *Config, r Recipe, at place) (entries []entry, passedOver []string) {
	today := map[string]entry{}
	for _, g := range c.given {
		today[g.key] = entry{g.key, c.places[g.key], g.value}
	}
	for _, name := range slices.Concat(laterKeys, d.engineKeys().names()) {
		if e, set := today[name]; set && name != "master_weights" { // which only training has
			entries = append(entries, e)
		}
	}
	for _, k := range d.recipeKeys() {
		e, set := today[k.Name]
		then, wasSet := r.Keys[k.Name]
		switch {
		case set && (e.at.flag || e.value.spell(k.inner, true) == then):
			entries = append(entries, e)
			continue
		case c.IsFlag(k.Name) || c.IsFlag(k.rival) || c.IsFlag(overruledBy[k.Name]):
			continue
		case slices.Contains(r.Masked, k.Name):
			d.failAt(at, k.Name, fmt.Errorf("part of its value looked like a credential and was not recorded; "+
				"set it in the config as it was in training, or pass --%s", flagName(k.Name)))
			continue
		case wasSet:
			value, err := d.readYAML(at, then)
			if err != nil {
				d.problems.add(at, k.Name, err)
				continue
			}
			entries = append(entries, entry{k.Name, at, value})
		}
		if set || wasSet && !c.IsModelOnly() {
			passedOver = append(passedOver, k.Name)
		}
	}
	return entries, passedOver
}

// overruledBy gives, for a key of a recipe, the flag beside which it makes no sense.
var overruledBy = map[string]string{
	"revision_of_model": "base_model", "chat_template": "chat_template_jinja", "chat_template_jinja": "chat_template",
	"kd_teacher_revision": "kd_teacher_model",
}

// useTemplate puts a template's text wherever the config chooses it, since its file may have changed.
func (c *Config) useTemplate(text string) {
	saved, inUse := c.ChatTemplate()
	if text == "" || !inUse || c.IsFlag("chat_template") || c.IsFlag("chat_template_jinja") {
		return
	}
	replace := func(name, jinja *string) {
		if *name == saved.ChatTemplate && *jinja == saved.Jinja {
			*name, *jinja = "jinja", text
		}
	}
	replace(&c.chat.ChatTemplate, &c.chat.Jinja)
	for _, list := range [][]Dataset{c.Datasets, c.TestDatasets} {
		for i := range list {
			if c.MayConverse(list[i]) {
				replace(&list[i].Chat.ChatTemplate, &list[i].Chat.Jinja)
			}
		}
	}
}

// locate makes the recipe's paths lead where they did. If an input has gone, today's config may say where to, and that
// may be the Hub.
func (c *Config) locate(r Recipe, today *Config) {
	moved := map[string]string{}
	for _, p := range today.paths() {
		moved[p.name] = *p.value
	}
	for _, p := range c.paths() {
		if c.IsFlag(p.key) {
			continue
		}
		found, exists := r.Locate(*p.value)
		if other := moved[p.name]; !exists && other != *p.value {
			found = cmp.Or(other, found)
		}
		if !exists || host.RealPath(found) != host.RealPath(*p.value) { // otherwise messages keep the user's spelling
			*p.value = found
		}
	}
}
