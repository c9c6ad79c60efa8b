package console

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/shoal/shoal/train"
)

// play reports a short run with a download, a skipped step and an evaluation.
func play(c *Console) {
	run := c.Callbacks()
	run.Download(train.Download{File: "config.json", Total: 700})
	for done := int64(0); done <= 100; done++ {
		run.Download(train.Download{File: "model.safetensors", Done: done << 20, Total: 100 << 20})
	}
	run.Notice("kept 9 of 10 rows")
	run.Start(train.Forecast{
		Model: "tiny", Parameters: 1500, TrainableParameters: 1500, Precision: "float32", Steps: 10, BatchSize: 4,
		Threads: 2, Kernels: "avx2",
		PeakBytes: 3 << 30,
	})
	run.Step(train.Metrics{Step: 9})
	run.Log(train.Metrics{Step: 9, Epoch: 0.9, Loss: math.NaN(), GradNorm: math.Inf(1), Skipped: true})
	run.Step(train.Metrics{Step: 10})
	run.Log(train.Metrics{
		Step: 10, Epoch: 1, Loss: 2.5, GradNorm: 0.5, LearningRate: 1e-5, TokensPerSecond: 180.4, MemoryBytes: 1 << 30,
	})
	run.Evaluate(train.Evaluation{Step: 10, Epoch: 1, Loss: 2.25})
	run.Finish(train.Summary{
		Steps: 10, SkippedSteps: 1, Tokens: 4000, Loss: 3, Runtime: 65 * time.Second, OutputDir: "out",
	})
}

func wantInOrder(t *testing.T, text string, parts ...string) {
	t.Helper()
	rest := text
	for _, part := range parts {
		var found bool
		_, rest, found = strings.Cut(rest, part)
		if !found {
			t.Fatalf("%q is missing or out of order in:\n%s", part, text)
		}
	}
}

func TestPlainLines(t *testing.T) {
	var stdout, stderr strings.Builder
	play(New(&stdout, &stderr))
	wantInOrder(t, stdout.String(),
		"Training tiny (1.50K parameters, float32) for 10 steps of 4 rows, on 2 threads (avx2) and 3.00 GiB of memory\n",
		"step  9/10  epoch 0.90  loss NaN  grad_norm +Inf", "skipped\n",
		"step 10/10  epoch 1.00  loss 2.5000  grad_norm 0.5000  lr 1.00e-05  180 tokens/s  1.00 GiB  ETA 0s\n",
		"step 10/10  epoch 1.00  eval_loss 2.2500\n",
		"Trained on 4.00K tokens in 1m05s, with a mean loss of 3.0000. The model is in out\n")
	wantInOrder(t, stderr.String(), "downloading model.safetensors: 50.0 MiB of 100 MiB\n",
		"note: kept 9 of 10 rows\n", "warning: 1 of 10 steps were skipped")
	if lines := strings.Count(stderr.String(), "downloading"); lines != 11 {
		t.Errorf("%d lines about downloads, want one for each tenth of the large file", lines)
	}
}

func TestBarLosesNoLine(t *testing.T) {
	var screen strings.Builder
	play(&Console{results: &screen, remarks: &screen, terminal: true})
	wantInOrder(t, screen.String(), "note: kept", "Training tiny", "skipped\n", "1.00 GiB\n", "eval_loss", "Trained on")
	if strings.Contains(screen.String(), "downloading") {
		t.Errorf("a terminal got plain lines about the download:\n%s", &screen)
	}
}

func TestRemaining(t *testing.T) {
	start := time.Now()
	resumed := pace{start: start, first: 20}
	for done, want := range map[int64]string{20: "?", 30: "7m00s", 100: "0s"} {
		if got := resumed.remaining(done, 100, start.Add(time.Minute)); got != want {
			t.Errorf("at %d of 100: got %s, want %s", done, got, want)
		}
	}
}
