package config

func (d *decoder) savingKeys() table {
	return table{
		honour("save_steps", &d.SaveSteps, countOrFraction(), "",
			"Steps between checkpoints: a count, or below 1 a fraction of the run.").excluding("saves_per_epoch"),
		honour("saves_per_epoch", &d.SavesPerEpoch, integer(0, maxSize), "",
			"Checkpoints in each epoch.").excluding("save_steps"),
		honour("save_strategy", &d.SaveStrategy, cadences("best"), "",
			"When to write checkpoints: steps, epoch or no. With no interval set, it is epoch."),
		honour("save_first_step", &d.SaveFirstStep, boolean(), "false", "Write a checkpoint after step 1 too."),
		honour("save_total_limit", &d.SaveTotalLimit, integer(-1, maxSize), "4",
			"How many checkpoints to keep; 0 and -1 keep all."),
		honour("save_only_model", &d.SaveOnlyModel, boolean(), "false",
			"Leave the optimizer out of scheduled checkpoints, which then cannot be resumed."),
		honour("resume_from_checkpoint", &d.ResumeFromCheckpoint, resumePath(), "",
			"The checkpoint to go on from, or true for the newest in output_dir."),
		honour("auto_resume_from_checkpoints", &d.AutoResume, boolean(), "false",
			"Go on from the newest whole checkpoint in output_dir, or from step 0 if there is none."),
		honour("overwrite_output_dir", &d.OverwriteOutputDir, boolean(), "false",
			"Let a run replace another's model and checkpoints. axolotl has no such key."),
		honour("loss_watchdog_threshold", &d.LossWatchdogThreshold, nonNegative(), "",
			"End the run with an error when the loss stays above this; 0 means unset."),
		honour("loss_watchdog_patience", &d.LossWatchdogPatience, integer(1, maxSize), "3",
			"How many steps in a row must be above loss_watchdog_threshold."),
	}
}

// resumePath is a path, where true stands for output_dir and false for none.
func resumePath() kind[string] {
	return kind[string]{name: textType, parse: func(n *node) (string, error) {
		switch newest, isBool := n.boolean(); {
		case newest:
			return newestCheckpoint, nil
		case isBool || n.shape == scalar && (n.text == "" || n.text == "None"):
			return "", nil
		}
		return path().parse(n)
	}}
}

// newestCheckpoint stands for output_dir until that is known. No path can be spelt so.
const newestCheckpoint = "\x00"

func (d *decoder) validateSaving() {
	if d.ResumeFromCheckpoint == newestCheckpoint {
		d.ResumeFromCheckpoint = d.OutputDir
	}
	d.validateCadence("save_strategy", d.SaveStrategy, "save_steps or saves_per_epoch", d.SaveSteps > 0 || d.SavesPerEpoch > 0)
	if d.LossWatchdogThreshold == 0 {
		d.idleIfSet("loss_watchdog_patience")
	}
}
