package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/shoal/shoal/engine"
	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/cluster/site"
	"github.com/shoal/shoal/internal/config"
)

// ErrDoesNotFit is matched by the error of work that needs more memory than it may take.
var ErrDoesNotFit = errors.New("does not fit in memory")

// A refusal has its own words for ErrDoesNotFit.
type refusal struct{ error }

func (refusal) Is(target error) bool { return target == ErrDoesNotFit }

// A limit is an amount of memory that work must fit in.
type limit struct {
	name  host.Limit
	bytes int64
	need  func(Memory) int64 // what counts against it
	// For a refusal: the ranks that share the limit, and what else would help.
	scope, hint string
}

// limits returns those of a site whose ranks are about to take the memory m, as far as the system tells. The host's
// is left out unless the ranks will run here.
func limits(at site.Site, d Device, m Memory, here bool) (all []limit) {
	if at.MaxMemory > 0 {
		l := hostLimit(at, host.Memory{Bytes: at.MaxMemory, Limit: "MaxMemory"}, 1)
		l.need = func(m Memory) int64 { return m.ofProcess(at.Ranks) - m.Process }
		all = append(all, l)
	}
	if d.Bytes > 0 {
		return append(all, limit{"the GPUs' memory", d.Bytes, Memory.ofRank, " on each GPU", cmp.Or(d.Crowding(),
			"sharding over more GPUs, or larger ones, would help too: "+
				"`shoal plan --target CARD --ranks N` lists the layouts that fit")})
	}
	if available, known := host.AvailableMemory(); known && here {
		all = append(all, systemLimit(at, available, m))
	}
	return all
}

// systemLimit returns what the processes on this host can still take, and what they already hold of m.
func systemLimit(at site.Site, available host.Memory, m Memory) limit {
	processes := at.Processes.LocalSize()
	if available.Limit == host.AddressSpaceLimit {
		processes = 1 // each has its own
	}
	available.Bytes += int64(processes) * (m.Data + m.Process - GrowthBytes)
	return hostLimit(at, available, processes)
}

// hostLimit returns a limit that so many processes share.
func hostLimit(at site.Site, most host.Memory, processes int) limit {
	l := limit{name: most.Limit, bytes: most.Bytes}
	l.need = func(m Memory) int64 { return int64(processes) * m.ofProcess(at.Ranks) }
	if at.Size() > 1 {
		l.scope = fmt.Sprintf(" for %d of its %d ranks", processes*at.Ranks, at.Size())
		l.hint = "sharding over more hosts would lower the memory on each: " +
			"`shoal plan --ranks N --memory SIZE` lists the layouts that fit"
	}
	return l
}

// refuse returns the error for work that needs m, which is more than the limit.
func (l limit) refuse(c *config.Config, work string, m Memory, advice string) error {
	return refusal{c.Errorf("", "%s needs %s of memory%s, but %s leaves it %s; %s",
		work, units.Bytes(l.need(m)), l.scope, l.name, units.Bytes(l.bytes), strings.TrimSpace(advice+"\n"+l.hint))}
}

// CheckFit returns an error if the run does not fit. The error lists the settings that would help. here says that the
// ranks will run on this host.
func (p *Plan) CheckFit(ctx context.Context, process Footprint, here bool) error {
	for _, l := range limits(p.Site, p.Device, p.Memory(process), here) {
		if err := p.check(ctx, process, l); err != nil {
			return err
		}
	}
	return nil
}

func (p *Plan) check(ctx context.Context, process Footprint, l limit) error {
	m := p.Memory(process)
	if l.need(m) <= l.bytes {
		return nil
	}
	advice := p.advise(ctx, process, l)
	work := "the run"
	if m.Sampling > m.Workspace {
		work = "the run, while it samples,"
	}
	return cmp.Or(ctx.Err(), l.refuse(p.Config, work, m, advice))
}

// Forward compiles graphs that only run a model forward, on one rank. If they do not fit, the error gives the remedy.
func Forward(at site.Site, c *config.Config, d Device, graphs []*graph.Graph, remedy string) (*engine.Program, error) {
	program, err := engine.Compile(engine.Options{Device: d.Device, Threads: at.Threads, Unfused: !c.Compile}, graphs...)
	if err != nil {
		return nil, fmt.Errorf("compiling %s: %w", c.BaseModel, err)
	}
	if !c.BF16 && d.BFloat16 {
		remedy += ", or set bf16: true"
	}
	m := Memory{Weights: program.Memory().Variables, Workspace: program.Memory().Workspace, Process: GrowthBytes}
	for _, l := range limits(at, d, m, true) {
		if l.need(m) > l.bytes {
			l.hint = d.Crowding() // such a model is never sharded
			return nil, l.refuse(c, "the model", m, remedy)
		}
	}
	return program, nil
}
