package selfcheck

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/internal/config/starter"
	"github.com/shoal/shoal/internal/format/safetensors"
	"github.com/shoal/shoal/internal/model/peft"
	"github.com/shoal/shoal/tensor"
	"github.com/shoal/shoal/train"
)

// onCPU is the device that gives the wanted results.
var onCPU engine.Device

// usualRun is what every run starts from. Its epsilon keeps AdamW from blowing up the rounding noise in gradients that
// should be 0, such as a key bias's.
var usualRun = settings{
	"datasets": []settings{{"path": rowsPath}}, "sequence_len": 32, "micro_batch_size": 4, "max_steps": 4,
	"learning_rate": 0.01, "lr_scheduler": "constant", "adam_epsilon": 1e-4, "weight_decay": 0.1, "logging_steps": 1,
	"bf16": false,
}

// limits are the relative errors allowed in a log.
type limits struct{ loss, norm float64 }

var (
	// sumsReordered is for runs that differ only in the order of float32 sums.
	sumsReordered = &limits{loss: 1e-5, norm: 1e-4}
	// In these runs some roundings fall the other way on a device, so their weights cannot be compared.
	roundedToBF16  = &limits{loss: 1e-2, norm: 5e-2}
	roundedMoments = &limits{loss: 1e-3, norm: 1e-2}
)

// A way is a short run, which must go on the device as it does on the CPU.
type way struct {
	model    settings
	settings settings          // that differ from usualRun
	text     func() []settings // its rows, if they need a tokenizer
	ranks    int
	coarse   *limits // nil for a run that is all in float32
}

func (w way) needs() Needs { return Needs{Devices: w.ranks, BFloat16: w.settings["bf16"] == true} }

func training(name string, w way) Case {
	return Case{Name: name, Needs: w.needs(), Run: func(t *Trial) error {
		return w.compare(t, func(r *run) error { return r.train(t.device, 0) })
	}}
}

// resuming stops a run half way, and finishes it on the other back end.
func resuming(name string, w way, deviceFirst bool) Case {
	w.settings = w.settings.with(settings{"auto_resume_from_checkpoints": true})
	return Case{Name: name, Needs: w.needs(), Run: func(t *Trial) error {
		first, second := onCPU, t.device
		if deviceFirst {
			first, second = second, first
		}
		return w.compare(t, func(r *run) error {
			const stop = 2
			if err := r.train(first, stop); !errors.Is(err, train.ErrStopped) {
				return cmp.Or(err, errors.New("the run did not stop when it was asked to"))
			}
			return r.train(second, 0) // if it started afresh, it would log too many steps
		})
	}}
}

// compare compares the run that carryOut completes with one on the CPU.
func (w way) compare(t *Trial, carryOut func(*run) error) error {
	rows, tokenizer := countingRows(), settings{}
	if w.text != nil {
		if _, err := starter.Write("from-scratch", t.dir); err != nil { // its model has a token for each byte
			return err
		}
		rows, tokenizer["tokenizer_config"] = w.text(), filepath.Join(t.dir, "tiny-llama")
		w.model = w.model.with(settings{"vocab_size": 257})
	}
	model, err := t.writeModel(w.model)
	if err != nil {
		return err
	}
	newRun := func(folder string) *run {
		dir := model + "-" + folder
		changes := settings{"base_model": model, "output_dir": dir}
		return &run{trial: t, settings: usualRun.with(w.settings, tokenizer, changes), rows: rows, ranks: w.ranks, dir: dir}
	}
	got, want := newRun("got"), newRun("want")
	if err := want.train(onCPU, 0); err != nil {
		return fmt.Errorf("on the CPU: %w", err)
	}
	if err := carryOut(got); err != nil {
		return err
	}
	t.logs(got, want, cmp.Or(w.coarse, sumsReordered))
	if w.coarse != nil {
		return nil
	}
	return t.weights(got.dir, want.dir)
}

// A run keeps what is logged, even across a stop.
type run struct {
	trial    *Trial
	settings settings
	rows     []settings
	ranks    int
	dir      string

	steps       []train.Metrics
	evaluations []train.Evaluation
}

// train carries out the run on a device. Unless stopAfter is 0, it asks the run to stop after that step.
func (r *run) train(d engine.Device, stopAfter int) error {
	cfg, err := configure(r.settings.with(settings{"device": d.String()}), r.rows)
	if err != nil {
		return err
	}
	options := r.trial.trainOptions()
	options.Ranks = r.ranks
	options.Control = new(train.Control)
	options.Log = func(m train.Metrics) { r.steps = append(r.steps, m) }
	options.Evaluate = func(e train.Evaluation) { r.evaluations = append(r.evaluations, e) }
	options.Step = func(m train.Metrics) {
		if m.Step == stopAfter {
			options.Control.Stop()
		}
	}
	_, err = train.Run(r.trial.ctx, cfg, options)
	return err
}

// trainOptions has one thread, since the models are too small to share out.
func (t *Trial) trainOptions() train.Options {
	return train.Options{Threads: 1, Callbacks: train.Callbacks{Warning: t.warn}}
}

func (t *Trial) logs(got, want *run, limit *limits) {
	sameCounts := len(want.steps) > 0 && len(got.steps) == len(want.steps) && len(got.evaluations) == len(want.evaluations)
	if !t.expect(sameCounts, "the log has %d steps and %d evaluations, want %d and %d",
		len(got.steps), len(got.evaluations), len(want.steps), len(want.evaluations)) {
		return
	}
	offset := 0.0
	if want.settings["rl"] == "grpo" {
		offset = 1 // its terms are about that large, and cancel
	}
	for i, wanted := range want.steps {
		step := got.steps[i]
		t.near(fmt.Sprint("the loss of step ", wanted.Step), step.Loss+offset, wanted.Loss+offset, limit.loss)
		t.near(fmt.Sprint("the gradient norm of step ", wanted.Step), step.GradNorm, wanted.GradNorm, limit.norm)
		t.near(fmt.Sprint("the learning rate of step ", wanted.Step), step.LearningRate, wanted.LearningRate, 0)
		t.near(fmt.Sprint("the epoch of step ", wanted.Step), step.Epoch, wanted.Epoch, 0)
	}
	for i, wanted := range want.evaluations {
		t.near(fmt.Sprint("the validation loss after step ", wanted.Step), got.evaluations[i].Loss, wanted.Loss, limit.loss)
	}
}

// weights compares the models or the adapters that two runs saved.
func (t *Trial) weights(gotDir, wantDir string) error {
	got, err := readWeights(gotDir)
	if err != nil {
		return err
	}
	want, err := readWeights(wantDir)
	if err != nil {
		return err
	}
	t.tensors("saved: ", got, want, withinAbsolute(1e-5)) // a step moves a weight by about 0.01
	return nil
}

func readWeights(dir string) (_ engine.Tensors, err error) {
	path := filepath.Join(dir, peft.WeightsFile)
	if _, err := os.Stat(path); err != nil {
		path = dir
	}
	reader, err := safetensors.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, reader.Close()) }()
	weights := engine.Tensors{}
	for _, info := range reader.Tensors() {
		weights[info.Name] = tensor.New(info.DType, info.Shape...)
		if err := reader.Read(weights[info.Name].Bytes(), info.Name, info.DType, safetensors.Box{}); err != nil {
			return nil, err
		}
	}
	return weights, nil
}
