package provenance

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/data/feed"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

const hashBytes = 8

// heldOut returns the hashes of the validation rows that no step of the run has seen, or will.
func heldOut(p *plan.Plan, from *checkpoint.Checkpoint) (hashes []byte, err error) {
	var before []uint64
	if from != nil {
		before, err = unseenUpTo(from, p.Data)
		if err != nil {
			return nil, err
		}
		slices.Sort(before)
	}
	for i := range p.Data.Validation.Len() {
		hash := p.Data.Validation.Hash(i)
		if _, unseen := slices.BinarySearch(before, hash); unseen || from == nil {
			hashes = binary.BigEndian.AppendUint64(hashes, hash)
		}
	}
	return hashes, nil
}

// unseenUpTo returns the hashes of the rows that a run held out as far as a checkpoint.
func unseenUpTo(from *checkpoint.Checkpoint, data feed.Data) ([]uint64, error) {
	earlier, err := Read(from.Dir)
	if err != nil || earlier.IsWhole() {
		return earlier.hashes(), err
	}
	if train, unseen := data.ByPosition(); train.Len() == earlier.trainingRows() { // equally many rows are split alike
		return unseen, nil
	}
	return nil, nil
}

func (r Record) hashes() (hashes []uint64) {
	for hash := range slices.Chunk(r.HeldOut, hashBytes) {
		hashes = append(hashes, binary.BigEndian.Uint64(hash))
	}
	return hashes
}

func (r Record) trainingRows() int { return leadingNumber(r.Identity[plan.RowsFact]) }

func leadingNumber(fact string) (n int) {
	_, _ = fmt.Sscan(fact, &n) // a fact that is missing counts as 0
	return n
}

// RowsConfig returns the settings with which one rank reads the rows that the recorded run read. c is from [Record.Config].
func (r Record) RowsConfig(c *config.Config) (_ *config.Config, err error) {
	if r.Identity != nil && !r.IsWhole() {
		c, err = r.completing(c, firstReleaseDefaults)
		if err != nil {
			return nil, err
		}
	}
	single := *c
	single.Sharding = config.Sharding{} // however many ranks trained it
	ungrouped := single
	ungrouped.Objective = config.Objective{} // one rank's batch need not hold GRPO's groups
	layout, err := ungrouped.Layout(1)
	if err != nil {
		return nil, err
	}
	c = single.WithLayout(layout)
	if rows := leadingNumber(r.Identity[plan.BatchFact]); rows > 0 { // which decides how much of a corpus is read
		c.MicroBatchSize, c.GradientAccumulationSteps = 1, rows
	}
	return c, nil
}

// HoldOut makes the validation rows of the data those that the recorded run held out. c is from [Record.RowsConfig].
func (r Record) HoldOut(at site.Site, c *config.Config, data feed.Data) (err error) {
	if r.Identity == nil || c.ValSetSize == 0 {
		return nil
	}
	hashes := r.hashes()
	if !r.IsWhole() {
		hashes, err = r.inferHeldOut(at, c, data)
		if err != nil {
			return err
		}
	}
	if len(hashes) == 0 {
		at.Warning("no row is known to have been held out while " + r.dir + " was trained, so there are no validation rows")
	}
	if missing := data.HoldOut(hashes); missing > 0 {
		return r.errDataChanged(fmt.Sprintf("%d of the %d rows that training held out are gone or different", missing, len(hashes)))
	}
	return nil
}

func (r Record) errDataChanged(effect string) error {
	return fmt.Errorf("the data has changed since %s was trained, and %s; restore the data, or leave out the validation "+
		"rows with --val-set-size 0", r.dir, effect)
}
