package config

import (
	"encoding/json/v2"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/shoal/shoal/internal/base/python"
)

// Python returns how to run the Python functions that the config names.
func (c *Config) Python() python.Options {
	o := python.Options{Timeout: time.Duration(c.RewardTimeout * float64(time.Second))}
	if c.folder != "" {
		o.Folders = []string{c.folder}
	}
	return o
}

// JSON returns the honoured keys of the top level as they were written, which is the cfg of a data transform.
func (c *Config) JSON() ([]byte, error) {
	keys := map[string]any{}
	for _, g := range c.given {
		if value, err := jsonValue(g.value); err == nil && !strings.ContainsAny(g.key, ".[") {
			keys[g.key] = value
		}
	}
	return json.Marshal(keys, json.Deterministic(true))
}

// folderOf returns the folder of a config file, which stays right if the program changes its own.
func folderOf(file string) string {
	if absolute, err := filepath.Abs(file); err == nil {
		file = absolute
	}
	return filepath.Dir(file)
}

// isTransform reports whether a data set's type names a Python function, and none of axolotl's own types.
func isTransform(name string) bool {
	own := slices.Concat(datasetTypes().words, strings.Fields(lackingTypes))
	return pythonName.MatchString(name) && !slices.Contains(own, strings.ToLower(name))
}
