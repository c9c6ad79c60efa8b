package train

import (
	"cmp"
	"context"
	"fmt"

	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/run/outdir"
	"github.com/shoal/shoal/internal/run/plan"
)

// prepare plans the run that cfg describes, and measures the process. Every process of the site must call it.
func prepare(ctx context.Context, cfg *Config, options Options, at site.Site) (*plan.Plan, plan.Footprint, error) {
	c := cfg.settings
	if err := at.Agree(func() []site.Fact { return launchFacts(c) }); err != nil {
		return nil, plan.Footprint{}, err
	}
	at, err := options.equip(at)
	if err != nil {
		return nil, plan.Footprint{}, err
	}
	date, err := outdir.New(at, c).Date()
	if err != nil {
		return nil, plan.Footprint{}, err
	}
	earlier, _ := host.ResidentMemory()
	p, err := plan.New(ctx, at, c.WithDate(date), options.Target)
	if err != nil {
		return nil, plan.Footprint{}, err
	}
	return p, p.Measure(earlier.Peak), nil
}

// equip gives a site what the options ask for, and checks its kernels. The packages below see the site, not the options.
func (o Options) equip(at site.Site) (site.Site, error) {
	cores, err := at.CoresPerRank() // every process takes part, whatever its Threads
	if err != nil {
		return at, err
	}
	if o.MaxMemory < 0 {
		return at, fmt.Errorf("MaxMemory is %d; give a number of bytes, or 0 for no cap", o.MaxMemory)
	}
	at.Threads, at.MaxMemory = cmp.Or(max(0, o.Threads), cores), o.MaxMemory
	if at.Leads() {
		at.Notice = func(message string) { tell(o.Notice, message) }
		at.Warning = func(message string) { tell(o.Warning, message) }
		at.Download = func(file string, done, total int64) { tell(o.Download, Download{file, done, total}) }
	}
	return at, agreeOnKernels(at)
}

// tell calls a callback, unless it is nil.
func tell[T any](callback func(T), event T) {
	if callback != nil {
		callback(event)
	}
}
