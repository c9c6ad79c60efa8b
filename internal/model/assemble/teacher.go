package assemble

import (
	"context"
	"fmt"
	"slices"

	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/text/tokenizer"
	"github.com/shoal/shoal/tensor"
)

const teacherKey = "kd_teacher_model"

// OpenTeacher opens the teacher that kd names, and checks that it has m's tokens. Every process of the site must call it.
func (m *Model) OpenTeacher(ctx context.Context, at site.Site, kd config.Distillation) (*Model, error) {
	teacher, err := Open(ctx, at, m.teacherSpec(kd))
	if err != nil {
		return nil, err
	}
	if err := teacher.checkTokens(at, m); err != nil {
		return nil, teacher.Spec.Keys.Errorf("base_model", "%w", err)
	}
	if shipped := teacher.QuantMethod(); shipped != "" && teacher.Spec.Quantization != 0 {
		at.Notice(teacher.Spec.Keys.Errorf(teacher.Spec.quantizationKey(), "the teacher ships quantized, as %s, so its "+
			"layers are kept as they are published", shipped).Error())
	}
	return teacher, nil
}

// BuildTeacher makes a teacher again from its files, for a student that computes otherwise than the one that opened it.
func (m *Model) BuildTeacher(files *Files, kd config.Distillation) (*Model, error) {
	return files.Build(m.teacherSpec(kd))
}

// teacherSpec describes a frozen model that computes and is split as m is. Its tables get m's number of rows, so that
// each rank has the same tokens of both. The rows that this cuts off or adds are only padding.
func (m *Model) teacherSpec(kd config.Distillation) Spec {
	s := Spec{
		Scope: "teacher.", BaseModel: kd.Teacher, Revision: kd.TeacherRevision, Teaches: true, Rows: m.Vocabulary,
		Working: m.Spec.Working, QuantizeExperts: true, KeepPacked: true,
		TensorRanks: m.Spec.TensorRanks, ExpertRanks: m.Spec.ExpertRanks, Keys: teacherKeys{m.Spec.Keys},
	}
	if kd.TeacherIn4Bit {
		s.Quantization = tensor.NF4
	} else if kd.TeacherIn8Bit {
		s.Quantization = tensor.Int8
	}
	return s
}

// StoredTokens returns how many of the first rows of the model's tables come from its files.
func (m *Model) StoredTokens() int { return min(m.Vocabulary, m.Published.Vocabulary) }

// checkTokens returns an error unless the teacher m has each of the student's tokens, under the same id.
func (m *Model) checkTokens(at site.Site, student *Model) error {
	warn := func(format string, args ...any) {
		at.Warning(m.Spec.Keys.Errorf("base_model", format, args...).Error())
	}
	needed := student.Vocabulary
	ours, err := student.Vocab.Tokenizer()
	if err == nil {
		needed = min(needed, ours.Size())
	}
	theirs, theirErr := m.Vocab.Tokenizer()
	switch {
	case err != nil: // the rows are already tokens, so it is for the user to know what they mean
	case theirErr != nil && student.Vocab.Added.End > 0:
		return fmt.Errorf("the run adds tokens, and the teacher has no tokenizer to show that it knows them: %w", theirErr)
	case theirErr != nil:
		warn("its tokens are taken to be those of base_model, since its tokenizer cannot be read: %v", theirErr)
	default:
		if err := compareTokens(student, ours, theirs, needed); err != nil {
			return err
		}
		if extra := int32(needed); needed < m.StoredTokens() && theirs.Token(extra) != "" {
			warn("the teacher has tokens that base_model lacks, such as %.40q, and the model will learn to predict their "+
				"ids; add them under tokens, in the teacher's order", theirs.Token(extra))
		}
	}
	if rows := m.Published.Vocabulary; rows < needed {
		return fmt.Errorf("the teacher has %d tokens, but the model that trains has %d; choose a teacher with the same "+
			"tokenizer", rows, needed)
	}
	return nil
}

func compareTokens(student *Model, ours, theirs *tokenizer.Tokenizer, count int) error {
	for id := range int32(count) {
		own, other := ours.Token(id), theirs.Token(id)
		if own == other || own == "" {
			continue
		}
		if added := student.Vocab.Added; added.Start <= int(id) && int(id) < added.End {
			return fmt.Errorf("the run adds the token %.40q as id %d, which the teacher does not have there; "+
				"remove it from %s, or choose a teacher that was trained with it", own, id, student.Spec.tokensKey())
		}
		has := fmt.Sprintf("it is %.40q for the teacher", other)
		if other == "" {
			has = "the teacher has no such token"
		}
		return fmt.Errorf("token %d is %.40q for base_model, but %s; choose a teacher with the same tokenizer", id, own, has)
	}
	return nil
}

// teacherKeys words the errors of a teacher, which are raised under the keys of the model that trains.
type teacherKeys struct{ config.Origins }

// Errorf implements config.Origins.
func (k teacherKeys) Errorf(key, format string, args ...any) error {
	switch {
	case key == "base_model":
		return k.Origins.Errorf(teacherKey, format, args...)
	case slices.Contains([]string{"load_in_4bit", "load_in_8bit"}, key):
		return k.Origins.Errorf("kd_teacher_"+key, format, args...)
	}
	return k.Origins.Errorf(key, "for the teacher, %w", fmt.Errorf(format, args...))
}
