package train

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/shoal/shoal/internal/backend/cpu/kernel"
	"github.com/shoal/shoal/internal/base/pool"
	"github.com/shoal/shoal/internal/base/profile"
	"github.com/shoal/shoal/internal/cluster/site"
)

const traceFile = "trace.json"

// trainProfiled is train. With Options.Profile, rank 0 also returns its table and writes the trace of all ranks.
func (w *worker) trainProfiled(ctx context.Context) (table string, err error) {
	if !w.options.Profile {
		return "", w.train(ctx)
	}
	if err := w.rank.Barrier(); err != nil {
		return "", err
	}
	w.profile = profile.NewRecorder()
	if err := w.train(ctx); err != nil {
		return "", err
	}
	ranks, err := site.Gather(w.rank, w.profile)
	if err != nil || w.rank.ID() != 0 {
		return "", err
	}
	at, path := w.plan.Site, filepath.Join(w.out.Dir, traceFile)
	table = w.profile.Table(at.Threads)
	var trace bytes.Buffer
	err = profile.WriteTrace(&trace, ranks)
	if err == nil {
		err = w.out.WriteLog(traceFile, trace.Bytes())
	}
	if err != nil { // the model matters more
		at.Warning("cannot write the trace: " + err.Error())
		return table, nil
	}
	return table + fmt.Sprintf("To see the first steps of every rank in Perfetto, open %s\n", path), nil
}

// peakSteps is how many steps are followed by a measurement of the FMA peak. All ranks make it at once, as they compute.
const peakSteps = 20

func (w *worker) measurePeak() {
	kernels, err := kernel.Chosen() // whose error would have ended the run
	if err == nil && w.profile.Steps <= peakSteps && w.plan.Device.IsHost() {
		p := pool.New(w.plan.Site.Threads)
		defer p.Close()
		w.profile.AddPeak(kernels.Peak(p))
	}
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
