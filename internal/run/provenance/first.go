package provenance

import (
	"os"
	"path/filepath"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// The first release saved no record. This file pieces one together from what it did save.

const (
	templateFile     = "chat_template.jinja"
	maxTemplateBytes = 16 << 20
)

// firstReleaseDefaults is the defaults that have changed, and by which that release kept its rows.
var firstReleaseDefaults = map[string]string{"sequence_len": "512", "excess_length_strategy": "drop"}

// firstRelease returns what a folder without a File says of the run that made its model, if anything.
func firstRelease(dir string) Record {
	r, output := Record{dir: dir}, dir
	if state, err := checkpoint.ReadState(dir); err == nil {
		r.Identity, output = state.Identity, filepath.Join(dir, "..")
	} else if run := (checkpoint.Folder{Dir: dir}).Run(); run.Finished != nil {
		r.Identity = run.Identity
	} else {
		return r
	}
	// That file was written when the run started, and again only when it finished.
	if info, err := os.Stat(filepath.Join(output, checkpoint.RunFile)); err == nil {
		r.Date = info.ModTime()
	}
	template, _ := readRegular(filepath.Join(dir, templateFile), maxTemplateBytes) // without it, the config's is used
	r.Recipe.Template = string(template)
	return r
}

// completing returns c with the record's template, date and seed, and with some values for keys that c does not set.
func (r Record) completing(c *config.Config, defaults map[string]string) (*config.Config, error) {
	recipe := c.Recipe(r.Recipe.Template)
	for key, value := range defaults {
		if !c.IsSet(key) {
			recipe.Keys[key] = value
		}
	}
	c, _, err := c.Following(recipe, r.dir)
	if err != nil {
		return nil, err
	}
	return r.pin(c), nil
}

// inferHeldOut does without the hashes. The split is the run's if it leaves the same training rows, or equally many from
// files that have not changed, whose tokens this release has corrected.
func (r Record) inferHeldOut(at site.Site, c *config.Config, data feed.Data) ([]uint64, error) {
	switch train, unseen := data.ByPosition(); {
	case plan.DescribeRows(train) == r.Identity[plan.RowsFact]:
		return unseen, nil
	case r.dataIsNewer(c):
		return nil, r.errDataChanged("the rows that training held out cannot be told from the others")
	case train.Len() == r.trainingRows():
		at.Warning(r.dir + " is from an earlier release, and its rows now have other tokens or another order; the validation " +
			"rows are the run's only if the config lists and shuffles the data as it did then")
		return unseen, nil
	}
	return nil, nil
}

// dataIsNewer reports whether a data set's files were written after the model.
func (r Record) dataIsNewer(c *config.Config) bool {
	model, err := os.Stat(filepath.Join(r.dir, record.StateFile))
	if err != nil {
		return true
	}
	training := *c
	training.TestDatasets = nil
	for _, in := range training.Inputs() {
		if info, err := os.Stat(in.Path); in.Role == config.DataRole && err == nil && info.ModTime().After(model.ModTime()) {
			return true
		}
	}
	return false
}
