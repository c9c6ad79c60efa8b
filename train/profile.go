package train

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/internal/base/profile"
)

const traceFile = "trace.json"

// trainProfiled is train. With Options.Profile, rank 0 also returns its table and writes the trace of all ranks.
func (w *worker) trainProfiled(ctx context.Context, log observer) (table string, err error) {
	if !w.options.Profile {
		return "", w.train(ctx, log)
	}
	if err := w.rank.Barrier(); err != nil {
		return "", err
	}
	w.profile = profile.NewRecorder()
	if err := w.train(ctx, log); err != nil {
		return "", err
	}
	own, err := json.Marshal(w.profile)
	if err != nil {
		return "", err
	}
	shared, err := w.rank.Share(own)
	if err != nil || w.rank.ID() != 0 {
		return "", err
	}
	path := filepath.Join(w.config.OutputDir, traceFile)
	table = w.profile.Table(w.options.Threads)
	if err := writeTrace(w.options.disk, path, shared); err != nil { // the model matters more
		w.options.Warning("cannot write the trace: " + err.Error())
		return table, nil
	}
	return table + fmt.Sprintf("Perfetto shows the first steps of every rank from %s\n", path), nil
}

// peakSteps is how many steps are followed by a measurement of the FMA peak. All ranks make it at once, as they compute.
const peakSteps = 20

func (w *worker) measurePeak() {
	kernels, err := kernel.Chosen() // whose error would have ended the run
	if err == nil && w.profile.Steps <= peakSteps && w.device.isHost() {
		p := pool.New(w.options.Threads)
		defer p.Close()
		w.profile.AddPeak(kernels.Peak(p))
	}
}

func writeTrace(disk durable.Disk, path string, shared [][]byte) (err error) {
	ranks := make([]*profile.Recorder, len(shared))
	for i, text := range shared {
		err = errors.Join(err, json.Unmarshal(text, &ranks[i]))
	}
	var trace bytes.Buffer
	if err == nil {
		err = profile.WriteTrace(&trace, ranks)
	}
	if err != nil {
		return err
	}
	return durable.Replace(disk, path, &trace)
}

// profileStep observes the rank until the function that it returns is called.
func (w *worker) profileStep(step int) (end func()) {
	if w.profile == nil {
		return func() {}
	}
	start := time.Now()
	w.rank.Observer = w.profile.Observe
	return func() {
		w.rank.Observer = nil
		w.profile.EndStep(fmt.Sprint("step ", step), start)
		w.measurePeak()
	}
}
