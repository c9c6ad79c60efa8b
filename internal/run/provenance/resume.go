package provenance

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/run/plan"
	"github.com/shoal/shoal/internal/run/record"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// Remark says what is different about a planned run, whose record this is, from the run that it goes on from: that of a
// checkpoint, unless that is nil, or of the adapter in lora_model_dir.
func (r Record) Remark(p *plan.Plan, from *checkpoint.Checkpoint) {
	if from == nil {
		r.remarkOnAdapter(p)
		return
	}
	earlier, _ := Read(from.Dir) // New has read it
	if changes := append(r.changedSince(earlier), changedSchedule(p, from, earlier)...); len(changes) > 0 {
		p.Site.Notice("the run goes on with changes: " + strings.Join(changes, "; "))
	}
	if from.Identity[plan.RowsFact] != r.Identity[plan.RowsFact] {
		p.Site.Warning("the training rows have changed, so the rest of this epoch may repeat some rows and miss others")
	}
	if seen := p.Data.Validation.Len() - len(r.HeldOut)/hashBytes; seen > 0 {
		p.Site.Warning(fmt.Sprintf("%d of the %d validation rows may have been trained on before the rows changed, "+
			"so eval_loss may be too low; shoal evaluate leaves them out", seen, p.Data.Validation.Len()))
	}
}

func (r Record) remarkOnAdapter(p *plan.Plan) {
	dir := p.Config.LoRA.ModelDir
	if dir == "" {
		return
	}
	earlier, err := Read(dir)
	if then := earlier.Identity[weights.ContentFact]; err == nil && then != "" && then != r.Identity[weights.ContentFact] {
		p.Site.Warning(p.Config.Errorf("lora_model_dir", "%s was trained on other weights than those of base_model", dir).Error())
	}
}

// aboutResuming is the settings that differ merely because a run is resumed.
var aboutResuming = []string{
	"resume_from_checkpoint", "auto_resume_from_checkpoints", "resume_with_changed_rows", "overwrite_output_dir", "output_dir",
}

func (r Record) changedSince(earlier Record) (changes []string) {
	if !earlier.IsWhole() {
		return nil
	}
	defaults := map[string]string{}
	for _, k := range config.Keys() {
		defaults[k.Name] = k.Default
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(r.Settings)), maps.Keys(earlier.Settings))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		then, now := earlier.Settings[key], r.Settings[key]
		isNew := then == "" && now == defaults[key] // the earlier release had no such key
		if then != now && !isNew && !slices.Contains(aboutResuming, key) {
			changes = append(changes, fmt.Sprintf("%s was %.60s and is now %.60s", key, cmp.Or(then, "unset"), cmp.Or(now, "unset")))
		}
	}
	return changes
}

// changedSchedule compares what follows from the settings with the checkpoint's log, which every release has saved.
func changedSchedule(p *plan.Plan, from *checkpoint.Checkpoint, earlier Record) (changes []string) {
	past, _ := record.PastOf(from) // the recorder reports a log that cannot be read
	if past.Steps != 0 && past.Steps != p.Steps.Total {
		changes = append(changes, fmt.Sprintf("the run was %d steps long and is now %d", past.Steps, p.Steps.Total))
	}
	if past.RateStep == 0 || earlier.IsWhole() {
		return changes
	}
	if rate := p.Rate(past.RateStep - 1); math.Abs(rate-past.Rate) > 1e-9*past.Rate {
		changes = append(changes, fmt.Sprintf("the learning rate at step %d was %.4g and would now be %.4g",
			past.RateStep, past.Rate, rate))
	}
	return changes
}
