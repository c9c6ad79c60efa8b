package provenance

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/dataset"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

const hashBytes = 8

// heldOut returns the hashes of the validation rows that no step of the run has seen, or will.
func heldOut(p *plan.Plan, id checkpoint.Identity, from *checkpoint.Checkpoint) (hashes []byte, err error) {
	unseen := func(uint64) bool { return true }
	if from != nil {
		unseen, err = unseenBefore(from, id)
		if err != nil {
			return nil, err
		}
	}
	for i := range p.Data.Validation.Len() {
		if hash := p.Data.Validation.Hash(i); unseen(hash) {
			hashes = binary.BigEndian.AppendUint64(hashes, hash)
		}
	}
	return hashes, nil
}

// unseenBefore returns a test of whether a row that is held out now was also held out up to a checkpoint.
func unseenBefore(from *checkpoint.Checkpoint, id checkpoint.Identity) (func(hash uint64) bool, error) {
	earlier, err := Read(from.Dir)
	if !earlier.IsWhole() { // equally many rows are split alike
		alike := rowsIn(from.Identity) == rowsIn(id)
		return func(uint64) bool { return alike }, err
	}
	hashes := earlier.hashes()
	slices.Sort(hashes)
	return func(hash uint64) bool {
		_, found := slices.BinarySearch(hashes, hash)
		return found
	}, err
}

func (r Record) hashes() (hashes []uint64) {
	for hash := range slices.Chunk(r.HeldOut, hashBytes) {
		hashes = append(hashes, binary.BigEndian.Uint64(hash))
	}
	return hashes
}

func rowsIn(id checkpoint.Identity) int { return leadingNumber(id[plan.RowsFact]) }

func leadingNumber(fact string) (n int) {
	_, _ = fmt.Sscan(fact, &n) // a fact that is missing counts as 0
	return n
}

// RowsConfig returns the settings with which one rank reads the rows that the recorded run read. c is from [Record.Config].
func (r Record) RowsConfig(c *config.Config) (*config.Config, error) {
	if r.Identity != nil && !r.IsWhole() {
		released, err := asFirstRelease(c)
		if err != nil {
			return nil, err
		}
		c = released
	}
	single := *c
	single.Sharding = config.Sharding{} // however many ranks trained it
	layout, err := single.Layout(1)
	if err != nil {
		return nil, err
	}
	c = single.WithLayout(layout)
	if rows := leadingNumber(r.Identity[plan.BatchFact]); rows > 0 { // which decides how much of a corpus is read
		c.MicroBatchSize, c.GradientAccumulationSteps = 1, rows
	}
	return c, nil
}

// asFirstRelease spells out the defaults by which a run without a whole record kept and split its rows.
func asFirstRelease(c *config.Config) (*config.Config, error) {
	recipe := c.Recipe("")
	for key, value := range map[string]string{"sequence_len": "512", "excess_length_strategy": "drop"} {
		if !c.IsSet(key) {
			recipe.Keys[key] = value
		}
	}
	released, _, err := c.Following(recipe, "the config")
	if err != nil {
		return nil, err
	}
	released.Seed, released.CurriculumSampling = c.Seed, false
	return released, nil
}

// Splits returns those of the data, with the rows that the recorded run held out as its validation rows.
func (r Record) Splits(at site.Site, c *config.Config, data feed.Data) ([]feed.Split, error) {
	if r.Identity == nil {
		return data.Splits(), nil
	}
	find := r.findHeldOut
	if !r.IsWhole() {
		find = r.inferHeldOut
	}
	rows := *data.Dataset
	rows.Validation = dataset.Rows{}
	if c.ValSetSize > 0 {
		found, err := find(at, c, data)
		if err != nil {
			return nil, err
		}
		rows.Validation = found
	}
	data.Dataset = &rows
	return data.Splits(), nil
}

const changedRemedy = "restore the data, or leave out the validation rows with --val-set-size 0"

func (r Record) findHeldOut(at site.Site, _ *config.Config, data feed.Data) (dataset.Rows, error) {
	hashes := r.hashes()
	if len(hashes) == 0 {
		at.Warning("the run that trained " + r.dir + " held out no rows throughout, so there are no validation rows to score")
		return dataset.Rows{}, nil
	}
	rows, missing := data.Find(hashes)
	if missing > 0 {
		return rows, fmt.Errorf("the data has changed since %s was trained: %d of the %d rows that training held out "+
			"are gone or different; %s", r.dir, missing, len(hashes), changedRemedy)
	}
	return rows, nil
}

// inferHeldOut does without the hashes. The split is the run's if it leaves the same training rows, or equally many from
// files that have not changed, whose tokens this release has corrected.
func (r Record) inferHeldOut(at site.Site, c *config.Config, data feed.Data) (dataset.Rows, error) {
	switch {
	case plan.DescribeRows(data.Train) == r.Identity[plan.RowsFact]:
		return data.Validation, nil
	case r.dataIsNewer(c):
		return dataset.Rows{}, fmt.Errorf("the data has changed since %s was trained, so the rows that training held out "+
			"cannot be told from the others; %s", r.dir, changedRemedy)
	case data.Train.Len() == rowsIn(r.Identity) && !hasCopies(data):
		return data.Validation, nil
	}
	at.Warning("the rows are split differently than when " + r.dir + " was trained, and it has no record of those that " +
		"were held out, so there are no validation rows to score")
	return dataset.Rows{}, nil
}

// hasCopies reports whether any row occurs twice. The first release split such rows differently.
func hasCopies(data feed.Data) bool {
	var hashes []uint64
	for _, rows := range []dataset.Rows{data.Train, data.Validation} {
		for i := range rows.Len() {
			hashes = append(hashes, rows.Hash(i))
		}
	}
	slices.Sort(hashes)
	return len(slices.Compact(hashes)) < len(hashes)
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
