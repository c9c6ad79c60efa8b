package config

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
)

// Rows is a data set that a program holds in memory: a JSON object on each line.
type Rows []byte

// String tells one set of rows from another without showing them.
func (r Rows) String() string {
	if r == nil {
		return "none"
	}
	return fmt.Sprintf("%d bytes with checksum %.8x", len(r), sha256.Sum256(r))
}

// WithRows returns a copy of c in which each data set with that path has the rows.
func (c *Config) WithRows(name string, rows Rows) (*Config, error) {
	expanded, err := path.parse(literal(name))
	if err != nil {
		return nil, c.Errorf(datasetsKey, "the path of the rows: %w", err)
	}
	changed := *c
	changed.Datasets, changed.TestDatasets = slices.Clone(c.Datasets), slices.Clone(c.TestDatasets)
	var paths []string
	for _, list := range [][]Dataset{changed.Datasets, changed.TestDatasets} {
		for i := range list {
			paths = append(paths, list[i].Path)
			if list[i].Path == expanded {
				list[i].Rows = rows
			}
		}
	}
	if !slices.Contains(paths, expanded) {
		return nil, c.Errorf("", "no data set has the path %s; the paths are %s", printable(name), strings.Join(paths, ", "))
	}
	return &changed, nil
}
