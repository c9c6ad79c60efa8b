package config

func (d *decoder) savingKeys() table {
	return table{
		honour("save_steps", &d.SaveSteps, countOrFraction, "",
			"The number of steps between checkpoints. A value below 1 is a fraction of the run.").excluding("saves_per_epoch"),
		honour("saves_per_epoch", &d.SavesPerEpoch, integer(0, maxSize), "",
			"The number of checkpoints in each epoch.").excluding("save_steps"),
		honour("save_strategy", &d.SaveStrategy, cadences("best"), "",
			"When to write checkpoints: steps (at an interval), epoch (the default if no interval is set) or no (never)."),
		honour("save_first_step", &d.SaveFirstStep, boolean, "false", "Also write a checkpoint after step 1."),
		honour("save_total_limit", &d.SaveTotalLimit, integer(-1, maxSize), "4",
			"How many of the newest checkpoints to keep. 0 and -1 keep them all."),
		honour("save_only_model", &d.SaveOnlyModel, boolean, "false",
			"Leave the optimizer's state out of scheduled checkpoints. A run cannot resume from such a checkpoint."),
		honour("resume_from_checkpoint", &d.ResumeFromCheckpoint, resumePath, "",
			"The checkpoint to resume from, or true for the newest one in output_dir."),
		honour("auto_resume_from_checkpoints", &d.AutoResume, boolean, "false",
			"Resume from the newest complete checkpoint in output_dir, or start from step 0 if there is none."),
		honour("resume_with_changed_rows", &d.ResumeWithChangedRows, boolean, "false",
			"Resume even if the training rows differ from those of the checkpoint. axolotl has no such key."),
		honour("overwrite_output_dir", &d.OverwriteOutputDir, boolean, "false",
			"Replace the model, checkpoints, merges and exports that an earlier run left in output_dir. axolotl has no such key."),
		honour("loss_watchdog_threshold", &d.LossWatchdogThreshold, nonNegative, "",
			"End the run with an error if the loss stays above this value. 0 switches the check off."),
		honour("loss_watchdog_patience", &d.LossWatchdogPatience, integer(1, maxSize), "3",
			"How many consecutive steps must have a loss above loss_watchdog_threshold to end the run."),
	}
}

// resumePath is a path, where true stands for output_dir and false for none.
var resumePath = kind[string]{name: textType, parse: func(n *node) (string, error) {
	switch newest, isBool := n.boolean(); {
	case newest:
		return newestCheckpoint, nil
	case isBool || n.shape == scalar && (n.text == "" || n.text == "None"):
		return "", nil
	}
	return path.parse(n)
}}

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
