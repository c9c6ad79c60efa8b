package hub

import (
	"context"
	"os"

	"github.com/shoal/shoal/internal/cluster/site"
)

// At returns the options of a process in a job.
func At(at site.Site) Options {
	return Options{Getenv: os.Getenv, Notice: at.Notice, Progress: func(p Progress) { at.Download(p.File, p.Done, p.Total) }}
}

// ResolveAt is [Resolve] for all the processes of a job together, so that each host downloads once.
func ResolveAt(ctx context.Context, at site.Site, name, revision string) (m *Model, err error) {
	err = at.Fetch(func() error {
		m, err = Resolve(ctx, name, revision, At(at))
		return err
	})
	return m, err
}
