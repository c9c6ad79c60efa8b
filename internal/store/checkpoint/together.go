package checkpoint

import (
	"errors"

	"github.com/shoal/shoal/internal/cluster/comm"
	"github.com/shoal/shoal/internal/cluster/site"
)

// An outcome is how one rank's share of some work went.
type outcome[T any] struct {
	Value   T
	Failure string
	Damaged bool
}

// Error and Is make another rank's failure stand in for its error.
func (o outcome[T]) Error() string        { return o.Failure }
func (o outcome[T]) Is(target error) bool { return o.Damaged && target == ErrDamaged }

// gather gives every rank the values of all ranks, or else the error of the first that has one. So they all take the
// same path, and none waits for a rank that has given up.
func gather[T any](rank *comm.Rank, value T, failure error) ([]T, error) {
	own := outcome[T]{Value: value, Damaged: errors.Is(failure, ErrDamaged)}
	if failure != nil {
		own.Failure = failure.Error()
	}
	outcomes, err := site.Gather(rank, own)
	if err != nil {
		return nil, err
	}
	values := make([]T, len(outcomes))
	for id, other := range outcomes {
		switch {
		case other.Failure != "" && id == rank.ID():
			return nil, failure
		case other.Failure != "":
			return nil, other
		}
		values[id] = other.Value
	}
	return values, nil
}

// onFirst does work on rank 0, and gives every rank its error.
func onFirst(rank *comm.Rank, work func() error) (err error) {
	if rank.ID() == 0 {
		err = work()
	}
	_, err = gather(rank, 0, err)
	return err
}
