package tensorboard

import (
	"bytes"
	"math"
	"os"
	"slices"
	"testing"
	"time"
)

// reference/tensorboard_golden.py writes the same events with TensorBoard's own classes.
func TestEventsMatchTensorBoard(t *testing.T) {
	want, err := os.ReadFile("testdata/events.golden")
	if err != nil {
		t.Fatal(err)
	}
	at := time.UnixMilli(1_700_000_000_250)
	got := slices.Concat(
		Header(at),
		Text(at, "args/text_summary", "name: <b>é</b>\r\n# two\n"+string(bytes.Repeat([]byte("x"), 200))),
		Scalars(at, 0, map[string]float64{"eval/loss": 2.5}),
		Scalars(at, 1, map[string]float64{"train/loss": 1.0 / 3, "train/learning_rate": 0}),
		Scalars(at, 100_000, map[string]float64{"train/loss": math.NaN(), "train/grad_norm": math.Inf(1)}),
	)
	if !bytes.Equal(got, want) {
		t.Errorf("got  %x\nwant %x", got, want)
	}
}
