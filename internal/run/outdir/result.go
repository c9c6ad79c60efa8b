package outdir

import (
	"cmp"
	"fmt"

	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// ResultDir returns where the run's result is looked for: lora_model_dir if that is set, and otherwise this folder. If that
// passes over an adapter here, it warns that the user can choose that one with the flag.
func (d Dir) ResultDir(doing, flag string) string {
	named := d.config.LoRA.ModelDir
	if named != "" && !sameFile(named, d.Dir) && assemble.IsAdapter(d.Dir) {
		d.at.Warning(d.config.Errorf("lora_model_dir", "%s %s, not the adapter in %s; pass %s %[3]s to choose that one",
			doing, named, d.Dir, flag).Error())
	}
	return cmp.Or(named, d.Dir)
}

// FindTrained returns the folder of the trained model or adapter: the one named, or else the ResultDir. It never falls
// back on the base model.
func (d Dir) FindTrained(named string) (string, error) {
	folder := checkpoint.Folder{Dir: named}
	if named == "" {
		folder.Dir = d.ResultDir("using", "--checkpoint")
	}
	if assemble.IsModel(folder.Dir) {
		if run := folder.Run(); run.Identity != nil && run.Finished == nil {
			d.at.Warning("the latest run in " + folder.Dir + " has not finished, so the model there is from an earlier run")
		}
		return folder.Dir, nil
	}
	fail, problem := d.errorf, "holds no trained model; run shoal train first"
	if named != "" || d.config.LoRA.ModelDir != "" {
		fail, problem = fmt.Errorf, "is not the folder of a model, an adapter or a checkpoint"
	}
	if steps, _ := folder.Steps(); len(steps) > 0 {
		problem = "holds no finished model; resume the run, or pass --checkpoint " + folder.Path(steps[len(steps)-1])
	}
	return "", fail("%s %s", folder.Dir, problem)
}
