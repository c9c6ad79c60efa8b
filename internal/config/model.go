package config

import (
	"maps"
	"slices"
)

// ForModel returns the config of a model that is only used. It has no data sets, and nothing is required of it. settings
// maps keys to their plain texts, overrides is as in [Load], and messages call the config by the model's name.
func ForModel(name string, settings, overrides map[string]string) (*Config, error) {
	d := &decoder{Config: Config{file: name, places: map[string]place{}}, readFile: readFile}
	var entries []entry
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		entries = append(entries, entry{key, place{source: name}, literal(settings[key])})
	}
	keys := d.keys()
	d.decodeEntries("", keys, d.override(keys, entries, overrides))
	return d.finish()
}

// IsModelOnly reports whether the config is from [ForModel], so that nothing tells how the model was trained.
func (c *Config) IsModelOnly() bool { return len(c.Datasets) == 0 }
