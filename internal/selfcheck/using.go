package selfcheck

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/shoal/shoal/internal/config/starter"
	"github.com/shoal/shoal/tensor"
	"github.com/shoal/shoal/train"
)

// lessons are answers to learn by heart. One has characters that take several tokens.
var lessons = []struct{ question, answer string }{{"A?", "ay é🐟"}, {"B?", "bee"}}

// using teaches a model on the CPU, and then evaluates it and has it answer on the device. limit is for the losses.
func using(name string, dtype tensor.DType, limit float64) Case {
	bf16 := dtype == tensor.BFloat16
	return Case{Name: name, Needs: Needs{BFloat16: bf16}, Run: func(t *Trial) error {
		cpu, device, err := t.teach(bf16)
		if err != nil {
			return fmt.Errorf("on the CPU: %w", err)
		}
		if err := t.evaluate(device, cpu, limit); err != nil {
			return err
		}
		return t.withGenerator(device, func(g *train.Generator) error { return errors.Join(t.batches(g, cpu, dtype), t.recite(g)) })
	}}
}

// teach returns configs that lead to the taught model, on the CPU and on the device.
func (t *Trial) teach(bf16 bool) (cpu, device *train.Config, err error) {
	if _, err := starter.Write("from-scratch", t.dir); err != nil { // its model has a tokenizer
		return nil, nil, err
	}
	var rows []settings
	for _, lesson := range lessons {
		rows = append(rows, settings{"instruction": lesson.question, "output": lesson.answer})
	}
	run := settings{
		"base_model": filepath.Join(t.dir, "tiny-llama"), "overrides_of_model_config": settings{"num_hidden_layers": 1},
		"datasets":   []settings{{"path": rowsPath, "type": settings{"no_input_format": "{instruction}>"}}},
		"output_dir": filepath.Join(t.dir, "taught"), "sequence_len": 32, "micro_batch_size": len(rows), "max_steps": 120,
		"learning_rate": 0.005, "lr_scheduler": "constant", "save_strategy": "no", "bf16": bf16,
	}
	cpu, err = configure(run.with(settings{"device": onCPU.String()}), rows)
	if err != nil {
		return nil, nil, err
	}
	device, err = configure(run.with(settings{"device": t.device.String()}), rows)
	if err != nil {
		return nil, nil, err
	}
	_, err = train.Run(t.ctx, cpu, t.trainOptions())
	return cpu, device, err
}

func (t *Trial) evaluate(device, cpu *train.Config, limit float64) error {
	wanted, err := train.Evaluate(t.ctx, cpu, t.trainOptions(), train.EvaluateOptions{})
	if err != nil {
		return fmt.Errorf("on the CPU: %w", err)
	}
	scores, err := train.Evaluate(t.ctx, device, t.trainOptions(), train.EvaluateOptions{})
	if err != nil {
		return err
	}
	got, want := scores[0], wanted[0]
	t.near("the base model's loss", got.Base.Loss, want.Base.Loss, limit)
	// This loss is nearly 0, which would magnify its error.
	t.near("the taught model's perplexity", got.Tuned.Perplexity, want.Tuned.Perplexity, limit)
	t.expect(got.Base.Accuracy <= 0.5, "the base model's accuracy is %v, though it has learnt nothing", got.Base.Accuracy)
	t.expect(got.Tuned.Accuracy == 1, "the taught model's accuracy is %v, want 1", got.Tuned.Accuracy)
	return nil
}

func (t *Trial) recite(g *train.Generator) error {
	for _, lesson := range lessons {
		got, err := g.Generate(t.ctx, asking(lesson.question))
		if err != nil {
			return err
		}
		t.expect(got.Text == lesson.answer, "the answer to %q is %q, want %q", lesson.question, got.Text, lesson.answer)
	}
	return nil
}
