package train

import (
	"maps"

	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/nn"
)

// The axes of a run's mesh. Tensor parallelism talks the most, so it comes last, where neighbours share a host.
const (
	replicateAxis = "replicate"
	shardAxis     = "shard"
	tensorAxis    = "tensor"
)

// The ZeRO stages, by what each is the first to shard.
const (
	stateStage    = 1
	gradientStage = 2
	weightStage   = 3
)

// sharding says where a run's variables lie on the mesh. That is all there is to DDP, ZeRO, FSDP and HSDP: the
// compiler derives the collectives.
type sharding struct {
	config.Layout
	persistent int // the most elements of a parameter that stays whole at stage 3
	// reproducible has every batch added in its order by the rank that owns the rows of the sum. That takes a single
	// data axis, and sums that are never Partial.
	reproducible bool
}

func (s sharding) mesh() (mesh.Mesh, error) {
	if s.reproducible {
		s.Replicate, s.Shard = 1, s.DataRanks()
	}
	return mesh.New(
		mesh.Axis{Name: replicateAxis, Size: s.Replicate, Data: true},
		mesh.Axis{Name: shardAxis, Size: s.Shard, Data: true},
		mesh.Axis{Name: tensorAxis, Size: s.Tensor})
}

// keepsGathered reports whether weights stay whole from the forward pass to the backward pass.
func (s sharding) keepsGathered() bool { return s.Stage == weightStage && !s.ReshardAfterForward }

// pieceLayouts places a piece of a parameter and what training keeps for it.
type pieceLayouts struct {
	weight mesh.Layout
	state  mesh.Layout // of the optimizer, and of the gradient that it is given
	sum    mesh.Layout // of the gradients of a step's micro-batches
}

func (s sharding) layoutsOf(p *nn.Param, piece nn.Piece) pieceLayouts {
	// Each layout names every axis, because Redistribute leaves the others alone.
	layout := func(onReplicas mesh.Placement, sharded bool) mesh.Layout {
		l := mesh.Layout{replicateAxis: onReplicas, shardAxis: onReplicas, tensorAxis: mesh.Replicate}
		if sharded {
			l[shardAxis] = mesh.Shard(0)
		}
		maps.Copy(l, piece.Layout)
		return l
	}
	return pieceLayouts{
		weight: layout(mesh.Replicate, s.Stage >= weightStage && p.Shape().Len() > s.persistent),
		state:  layout(mesh.Replicate, s.Stage >= stateStage),
		sum:    layout(s.whileSummed(), s.Stage >= gradientStage || s.reproducible),
	}
}

// whileSummed returns the placement, on a data axis, of a sum over micro-batches that is not sharded along it.
func (s sharding) whileSummed() mesh.Placement {
	if s.reproducible {
		return mesh.Replicate
	}
	return mesh.Partial
}

// acrossBatches returns the layout that is placement on both data axes.
func acrossBatches(placement mesh.Placement) mesh.Layout {
	return mesh.Layout{replicateAxis: placement, shardAxis: placement}
}
