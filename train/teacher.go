package train

import (
	"context"
	"errors"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/model/weights"
	"github.com/shoal/shoal/internal/run/plan"
)

// loadTeacher gives a runner the weights of the evaluator's teacher, if it has one.
func (e *evaluator) loadTeacher(ctx context.Context, runner *engine.Runner) (err error) {
	if e.teacher == nil {
		return nil
	}
	w, err := weights.Open(ctx, e.at, e.teacher)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	if then := e.Record.Identity[plan.TeacherContentFact]; then != "" && !e.config.IsFlag("kd_teacher_model") {
		now, err := w.Content(ctx)
		if err != nil {
			return err
		}
		if now != then {
			return e.config.Errorf("kd_teacher_model", "%s is not the teacher as it was when %s was trained; restore it, "+
				"or name the teacher to compare with in --kd-teacher-model", e.teacher.Spec.BaseModel, e.Dir)
		}
	}
	return w.Load(ctx, runner)
}
