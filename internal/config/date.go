package config

import (
	"slices"
	"time"
)

// WithDate returns a copy of c whose chat templates take date for the present.
func (c *Config) WithDate(date time.Time) *Config {
	dated := *c
	dated.chat.Date = date
	dated.Datasets, dated.TestDatasets = slices.Clone(c.Datasets), slices.Clone(c.TestDatasets)
	for _, list := range [][]Dataset{dated.Datasets, dated.TestDatasets} {
		for i := range list {
			list[i].Chat.Date = date
		}
	}
	return &dated
}

// Date returns what the chat templates take for the present. It is zero unless [Config.WithDate] has fixed it.
func (c *Config) Date() time.Time { return c.chat.Date }
