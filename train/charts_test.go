package train

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoal/shoal/internal/base/durable"
)

func TestTheViewsOfAResumedRunShowAllOfIt(t *testing.T) {
	dir, control := filepath.Join(t.TempDir(), "out"), new(Control)
	run := settings{
		"output_dir": dir, "max_steps": 6, "save_steps": 2, "use_tensorboard": true, "auto_resume_from_checkpoints": true,
		"test_datasets": []settings{{"path": "testdata/rows.jsonl"}}, "eval_steps": 3, "wandb_project": "hf_secret",
	}
	report := func(words ...string) string {
		t.Helper()
		text := string(must(os.ReadFile(filepath.Join(dir, "report.html"))))
		for _, want := range words {
			if !strings.Contains(text, want) {
				t.Errorf("the report lacks %q", want)
			}
		}
		return text
	}
	_, err := Run(t.Context(), configure(t, run), Options{Control: control, Callbacks: Callbacks{Step: func(m Metrics) {
		report("<title>Training")
		if m.Step == 4 {
			control.Stop()
		}
	}}})
	wantError(t, err, "stopped")
	report("<title>Stopped 4/6")

	must(Run(t.Context(), configure(t, run), Options{}))
	text := report("<title>Finished 6/6", ">rows <output>", "<th>max_steps<td>6")
	if dots, want := strings.Count(text, `r="2.4"`), 4*6+2*3; dots != want || strings.Contains(text, "hf_secret") {
		t.Errorf("the report has %d points and not %d, or it has the token", dots, want)
	}
	files := must(filepath.Glob(filepath.Join(dir, "runs", "*")))
	events := must(os.ReadFile(files[0]))
	for tag, want := range map[string]int{"train/loss": 6, "train/grad_norm": 6, "eval/loss": 3, "eval/rows_loss": 3} {
		if got := bytes.Count(events, []byte(tag)); got != want || len(files) != 1 {
			t.Errorf("%v has %d values of %s, want one file with %d", files, got, tag, want)
		}
	}
}

func TestAChartThatFailsOnlyWarns(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "runs"), nil, 0o666))
	check(t, os.MkdirAll(filepath.Join(dir, "report.html"+durable.DraftSuffix, "in the way"), 0o777))
	o := attempt(t, 1, settings{"output_dir": dir, "max_steps": 2, "use_tensorboard": true})
	if o.err != nil || strings.Count(o.remarks, "cannot write the report") != 1 || !strings.Contains(o.remarks, "cannot write TensorBoard") {
		t.Errorf("got %v, with the remarks %q", o.err, o.remarks)
	}
}
