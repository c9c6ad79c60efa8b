package config

import (
	"errors"
	"fmt"
)

// Distillation holds the kd_ keys.
type Distillation struct {
	Teacher                      string // a folder or a Hub id; empty if the rows have a teacher's likeliest tokens
	TeacherRevision              string
	TeacherIn4Bit, TeacherIn8Bit bool

	Alpha, CEAlpha float64
	Temperature    float64
	// These two are only for rows of likeliest tokens.
	Beta          float64
	NormalizeTopK bool
}

func (d *decoder) distillationKeys() table {
	const own = " axolotl has no such key."
	kd := &d.Objective.Distillation
	return table{
		honour("kd_trainer", &d.switches.distil, boolean, "false", "Distil: train the model to predict as a teacher does."),
		honour("kd_teacher_model", &kd.Teacher, path, "",
			"The teacher, as a folder or a Hub id. Without it, the rows must hold a teacher's predictions."+own),
		honour("kd_teacher_revision", &kd.TeacherRevision, text, "", "The branch, tag or commit of a teacher on the Hub."+own),
		honour("kd_teacher_load_in_4bit", &kd.TeacherIn4Bit, boolean, "false", "Hold the teacher's layers as NF4."+own),
		honour("kd_teacher_load_in_8bit", &kd.TeacherIn8Bit, boolean, "false", "Hold the teacher's layers as 8-bit integers."+own),
		honour("kd_alpha", &kd.Alpha, nonNegative, "1", "The weight of the divergence from the teacher."),
		honour("kd_ce_alpha", &kd.CEAlpha, nonNegative, "0", "The weight of the labels' cross-entropy in distillation."),
		honour("kd_temperature", &kd.Temperature, nonNegative, "1", "The temperature at which the two models are compared."),
		honour("kd_beta", &kd.Beta, numberWhere("a number from 0 to 1", func(x float64) bool { return x >= 0 && x <= 1 }), "0",
			"For rows of a teacher's likeliest tokens: 0 for the forward KL, 1 for the reverse, or between for Jensen-Shannon."),
		honour("kd_normalize_topk", &kd.NormalizeTopK, boolean, "false",
			"For such rows: scale the model's probabilities of the listed tokens so that they add up to 1, as the teacher's do."),
	}
}

func (d *decoder) validateDistillation() {
	const teacher, in4Bit, in8Bit = "kd_teacher_model", "kd_teacher_load_in_4bit", "kd_teacher_load_in_8bit"
	kd, distils := &d.Objective.Distillation, d.Objective.Method == Distil
	if kd.Teacher == "" {
		d.idleIfSet("kd_teacher_revision", in4Bit, in8Bit)
	}
	if kd.Teacher != "" || !distils {
		d.idleIfSet("kd_normalize_topk")
		kd.NormalizeTopK = false
	}
	switch {
	case !distils && kd.Teacher != "":
		d.fail(teacher, errors.New("set kd_trainer: true too, or remove this key"))
	case !distils || d.problems.concern(teacher, "kd_alpha", "kd_ce_alpha"):
	case kd.Alpha == 0 && kd.CEAlpha == 0:
		d.fail("kd_alpha", errors.New("it is 0, and so is kd_ce_alpha, so nothing would be learnt; raise one"))
	case kd.Teacher == "":
	case kd.TeacherIn4Bit && kd.TeacherIn8Bit:
		d.fail(in8Bit, fmt.Errorf("%s is true as well; remove one of the two", d.cite(in4Bit)))
	case kd.Beta != 0:
		d.fail("kd_beta", fmt.Errorf("with %s, this version has only the forward KL; remove this key", d.cite(teacher)))
	}
}
