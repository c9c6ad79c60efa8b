package record

import (
	"bytes"
	"path/filepath"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/run/task"
	"github.com/shoal/shoal/internal/store/checkpoint"
)

// AnswersFile has the answers of a run's first evaluation and of its latest. A checkpoint has one too.
const AnswersFile = "eval_answers.jsonl"

// openAnswers starts the file with the answers in a checkpoint, which may be nil.
func (r *Recorder) openAnswers(from *checkpoint.Checkpoint) error {
	if r.plan.Task == nil {
		return nil
	}
	r.sheet = r.plan.Task.Sheet()
	if from != nil && from.HasFile(AnswersFile) {
		text, err := from.ReadFile(AnswersFile)
		if err != nil {
			return err
		}
		r.sheet.Recall(text)
	}
	return r.writeAnswers()
}

// Answers records the replies after that many steps.
func (r *Recorder) Answers(done int, replies []task.Reply) error {
	for i := range replies {
		replies[i].Step = &done
	}
	r.sheet.Fill(replies, done == 0)
	return r.writeAnswers()
}

func (r *Recorder) writeAnswers() error {
	r.charts.run.Answers = r.sheet.Page()
	text, err := r.sheet.Encode()
	if err != nil {
		return err
	}
	return durable.Replace(r.plan.Site.Disk, filepath.Join(r.plan.Config.OutputDir, AnswersFile), bytes.NewReader(text))
}

// AddAnswers adds an AnswersFile to the files of a checkpoint, if the run has one.
func (r *Recorder) AddAnswers(files map[string][]byte) (err error) {
	if r.sheet != nil {
		files[AnswersFile], err = r.sheet.Encode()
	}
	return err
}
