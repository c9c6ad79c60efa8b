package outdir

import (
	"fmt"
	"path/filepath"

	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/run/provenance"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

const adapterKey = "lora_model_dir"

// A Result is what a verb that follows training works on.
type Result struct {
	// Dir is the folder of the model, the adapter or the checkpoint. It is empty if only the base model is asked for, and
	// nothing has been trained.
	Dir    string
	Record provenance.Record // of what made it
}

// FindResult returns the model in the named folder, or else the config's. It never falls back on the base model.
func (d Dir) FindResult(named string) (r Result, err error) {
	folder := checkpoint.Folder{Dir: named}
	if named == "" {
		folder.Dir = d.resultDir()
	}
	if assemble.IsModel(folder.Dir) {
		if run := folder.Run(); run.Identity != nil && run.Finished == nil {
			d.at.Warning("the latest run in " + folder.Dir + " has not finished, so the model there is from an earlier run")
		}
		r.Dir = folder.Dir
		r.Record, err = provenance.Read(r.Dir)
		return r, err
	}
	fail, problem := d.errorf, "holds no trained model; run shoal train first"
	if folder.Dir != d.Dir {
		fail, problem = fmt.Errorf, "is not the folder of a model, an adapter or a checkpoint"
	}
	if steps, _ := folder.Steps(); len(steps) > 0 {
		problem = "holds no finished model; resume the run, or pass --checkpoint " + folder.Path(steps[len(steps)-1])
	}
	return r, fail("%s %s", folder.Dir, problem)
}

// FindBase returns the result whose base model the config means, if anything has been trained.
func (d Dir) FindBase() (r Result, err error) {
	r.Dir = d.latest()
	if r.Dir != "" {
		r.Record, err = provenance.Read(r.Dir)
	}
	return r, err
}

// FinalName is the name of the run's final model.
const FinalName = "model"

// NameOf returns what the export of a result, or of its base, is called. No two models of one run share a name.
func (d Dir) NameOf(r Result, base bool) string {
	switch name, _ := filepath.Abs(r.Dir); {
	case base:
		return "base"
	case sameFile(r.Dir, d.Dir) || !assemble.IsModel(d.Dir) && sameFile(r.Dir, d.config.LoRA.ModelDir):
		return FinalName
	case filepath.Base(name) == FinalName || filepath.Base(name) == "base":
		return "other-" + filepath.Base(name)
	default:
		return filepath.Base(name)
	}
}

// latest returns the folder's model, or else its newest checkpoint, or else "".
func (d Dir) latest() string {
	if assemble.IsModel(d.Dir) {
		return d.Dir
	}
	if all := d.checkpoints(); len(all) > 0 {
		return all[len(all)-1]
	}
	return ""
}

// resultDir chooses between this folder and lora_model_dir. That key may name the adapter that the run here went on from,
// or, as in axolotl, one that is to be used in its place.
func (d Dir) resultDir() string {
	named, own := d.config.LoRA.ModelDir, d.latest()
	_, numbered := checkpoint.StepOf(named)
	switch {
	case named == "" || sameFile(named, d.Dir):
		return d.Dir
	case !assemble.IsAdapter(own) || numbered && d.holds(named):
		return named
	}
	made, err := provenance.Read(own)
	start, _ := made.Recipe.Locate(made.Settings[adapterKey])
	switch {
	case err != nil, sameFile(start, named): // an error is reported when the record is read again
		return d.Dir
	case d.config.IsFlag(adapterKey) || made.IsWhole() && start == "":
		d.at.Warning(d.config.Errorf(adapterKey, "using %s, and not the adapter that was trained in %s; "+
			"remove the key to use that one", named, d.Dir).Error())
		return named
	}
	// The run started from some adapter, or may have, so the key is more likely left over than meant.
	d.at.Notice(d.config.Errorf(adapterKey, "using the adapter that was trained in %s, and not %s; "+
		"to use that one, give it with --lora-model-dir", d.Dir, named).Error())
	return d.Dir
}
