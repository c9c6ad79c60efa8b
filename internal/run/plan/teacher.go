package plan

import (
	"context"
	"maps"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// TeacherContentFact is the name under which a run's identity describes the weights of its teacher.
const TeacherContentFact = "the content of kd_teacher_model"

// OpenTeacher returns the teacher that a config gives a model, or nil if it has none. Every process must call it.
func OpenTeacher(ctx context.Context, at site.Site, c *config.Config, student *assemble.Model) (*assemble.Model, error) {
	if c.Objective.Distillation.Teacher == "" {
		return nil, nil //nolint:nilnil // most runs have none
	}
	return student.OpenTeacher(ctx, at, c.Objective.Distillation)
}

// build makes the plan's models again, for other settings.
func (p *Plan) build(c *config.Config, spread config.Spread) (model, teacher *assemble.Model, err error) {
	model, err = p.Model.Build(p.Device.Spec(c, spread))
	if err != nil || p.Teacher == nil {
		return model, nil, err
	}
	teacher, err = model.BuildTeacher(p.Teacher.Files, c.Objective.Distillation)
	return model, teacher, err
}

// TeacherFacts returns the part of an identity that a teacher decides. It reads every weight, and all processes must call it.
func TeacherFacts(ctx context.Context, teacher *assemble.Model, w *weights.Initial) (checkpoint.Identity, error) {
	content, err := w.Content(ctx)
	if err != nil {
		return nil, err
	}
	id := checkpoint.Identity{TeacherContentFact: content, "the teacher's quantized weights": describeQuantized(teacher)}
	fields, err := configFacts("the teacher's ", teacher.Published)
	maps.Copy(id, fields)
	return id, err
}

func quantizeTeacher(c *config.Config) string {
	kd := &c.Objective.Distillation
	if kd.Teacher == "" || kd.TeacherIn4Bit {
		return ""
	}
	change := "kd_teacher_load_in_4bit: true"
	if kd.TeacherIn8Bit {
		change += ", kd_teacher_load_in_8bit: false"
	}
	kd.TeacherIn4Bit, kd.TeacherIn8Bit = true, false
	return change
}
