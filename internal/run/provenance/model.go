package provenance

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// Config returns the settings for using the recorded model, given the config of the day.
func (r Record) Config(at site.Site, today *config.Config) (*config.Config, error) {
	switch {
	case r.IsWhole():
		return r.follow(at, today)
	case r.Identity != nil:
		return r.completing(today, nil)
	}
	return today, nil
}

// pin returns c with the run's date and seed. The seed decides random weights and new tokens' rows, so even a flag only
// sets it for sampling.
func (r Record) pin(c *config.Config) *config.Config {
	c = c.WithDate(r.Date)
	if seed, err := strconv.Atoi(r.Identity[plan.SeedFact]); err == nil {
		c.Seed = seed
	}
	return c
}

func (r Record) follow(at site.Site, today *config.Config) (*config.Config, error) {
	c, passedOver, err := today.Following(r.Recipe, r.path())
	if err != nil {
		return nil, err
	}
	if len(passedOver) > 0 {
		at.Notice(fmt.Sprintf("%s was trained with other settings than the config has, and those are used: %s",
			r.dir, strings.Join(passedOver, ", ")))
	}
	if r.Commit != "" && !c.IsFlag("base_model") && !c.IsFlag("revision_of_model") {
		c.Revision = r.Commit
	}
	return r.pin(c), nil
}

// CheckBase returns an error unless m, whose weights are w, has the base model that the recorded run had.
func (r Record) CheckBase(ctx context.Context, c *config.Config, m *assemble.Model, w *weights.Initial) error {
	if r.Identity == nil {
		return nil
	}
	content, err := w.Content(ctx)
	if err != nil {
		return err
	}
	then, now := checkpoint.Identity{}, checkpoint.Identity{}
	if !c.IsFlag("overrides_of_model_config") {
		then, now, err = r.configFacts(m)
		if err != nil {
			return err
		}
	}
	then[weights.ContentFact], now[weights.ContentFact] = r.Identity[weights.ContentFact], content
	if r.Tokenizer != "" && !c.IsFlag("tokenizer_config") {
		then["the tokenizer"], now["the tokenizer"] = r.Tokenizer, describeTokenizer(m)
	}
	if changes := then.Changes(now); changes != "" {
		return fmt.Errorf("%s is not the base model as it was when %s was trained: %s\n"+
			"restore it, or say where that model is with --base-model", m.Spec.BaseModel, r.dir, changes)
	}
	return nil
}

// configFacts returns the fields of config.json that the run had, and those of m.
func (r Record) configFacts(m *assemble.Model) (then, now checkpoint.Identity, err error) {
	now, err = plan.ModelFacts(m)
	then = maps.Clone(r.Identity)
	maps.DeleteFunc(then, func(name, _ string) bool { return !strings.HasPrefix(name, plan.ModelFactPrefix) })
	return then, now, err
}

// describeTokenizer returns the checksum of a model's tokenizer.json, or "" if it has none.
func describeTokenizer(m *assemble.Model) string {
	text, err := os.ReadFile(filepath.Join(m.TokenizerDir, "tokenizer.json"))
	if err != nil {
		return ""
	}
	return checkpoint.Checksum(text)
}
