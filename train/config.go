package train

import (
	jsonv1 "encoding/json" //nolint:depguard // only for its options, which are those that callers expect of their rows
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/format/table"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/reward"
)

// Config holds the checked settings of a run. It never changes, so any number of calls may share it.
type Config struct {
	settings *config.Config
}

// LoadConfig reads an axolotl YAML file. Overrides, which may be nil, map a key to the YAML text that replaces its
// value. The error has a line for each problem.
func LoadConfig(path string, overrides map[string]string) (*Config, error) {
	return newConfig(config.Load(path, overrides))
}

// ParseConfig is [LoadConfig] for YAML, or JSON, that is not in a file.
func ParseConfig(text string, overrides map[string]string) (*Config, error) {
	return newConfig(config.Parse(text, overrides))
}

func newConfig(settings *config.Config, err error) (*Config, error) {
	if err != nil {
		return nil, err
	}
	return &Config{settings}, nil
}

// WithObjective returns a copy of c that minimises the objective, in place of the cross-entropy. The config must not choose
// a loss of its own with a key such as rl. It keeps reward_model for RatedPairs, and process_reward_model for Steps,
// which give the model its head.
func (c *Config) WithObjective(o objective.Objective) (*Config, error) {
	return newConfig(c.settings.WithObjective(o))
}

// WithRewards returns a copy of c that has these rewards, in place of any from an earlier call. With rl: grpo, the run learns
// from them and from any in reward_funcs. Otherwise they score the answers of an evaluation, after any in eval_reward_funcs.
func (c *Config) WithRewards(funcs ...reward.Func) (*Config, error) {
	return newConfig(c.settings.WithRewards(funcs))
}

// WithRows returns a copy of c in which rows take the place of every data set that has that path, which then need not
// exist. A row is a struct or a map that encoding/json turns into what a line of a JSONL file would hold; a
// json.RawMessage will do too. The rows are copied, and neither they nor their tokens are written to the cache.
func (c *Config) WithRows[Row any](path string, rows []Row) (*Config, error) {
	if len(rows) == 0 {
		return nil, fmt.Errorf("%s: there are no rows", path)
	}
	// By default, bytes that are not UTF-8 would be replaced without a word.
	options := json.JoinOptions(jsonv1.DefaultOptionsV1(), jsontext.AllowInvalidUTF8(false), jsontext.EscapeForHTML(false))
	var lines []byte
	for i, row := range rows {
		line, err := json.Marshal(&row, options)
		if err != nil {
			return nil, fmt.Errorf("%s: row %d: %w", path, i+1, err)
		}
		if line[0] != '{' {
			return nil, fmt.Errorf("%s: row %d is %s; give a struct or a map with a field for each column",
				path, i+1, table.Describe(line))
		}
		lines = append(append(lines, line...), '\n')
	}
	return newConfig(c.settings.WithRows(path, lines))
}
