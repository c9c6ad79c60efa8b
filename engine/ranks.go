package engine

import (
	"context"

	"github.com/shoal/shoal/internal/cluster/comm"
)

// Rank is one rank's connection to the others of a job.
type Rank comm.Rank

// ID returns the rank's number in the mesh.
func (r *Rank) ID() int { return (*comm.Rank)(r).ID() }

// Size returns the number of ranks in the job.
func (r *Rank) Size() int { return (*comm.Rank)(r).Size() }

// Launch calls run on every rank of a job, and returns the error that ended it, if any.
//
// In a process that mpirun or srun started, the ranks are the launcher's, run is called once,
// and ranks must be 0. Otherwise run is called in that many goroutines. When one rank fails,
// the others' calls into the engine fail too, so that none waits for ever.
func Launch(ctx context.Context, ranks int, run func(ctx context.Context, rank *Rank) error) error {
	return comm.Launch(ctx, comm.Options{Ranks: ranks}, func(ctx context.Context, rank *comm.Rank) error {
		return run(ctx, (*Rank)(rank))
	})
}
