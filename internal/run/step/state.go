package step

import (
	"maps"
	"math"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/internal/model/assemble"
	"github.com/shoal/shoal/mesh"
	"github.com/shoal/shoal/nn"
	"github.com/shoal/shoal/optim"
	"github.com/shoal/shoal/tensor"
)

// A Role says what a variable is for.
type Role int

// The roles.
const (
	Weight      Role = iota // it trains
	Frozen                  // a weight that does not
	Accumulator             // a sum over the micro-batches of a step
	Optimizer               // the optimizer's state
	Sampling                // the cache, or a copy of a weight; it is transient, and ZeRO never shards it
)

// Stage returns the first ZeRO stage at which variables of the role are sharded.
func (r Role) Stage() int {
	return [...]int{
		Weight: config.WeightStage, Frozen: config.WeightStage,
		Accumulator: config.GradientStage, Optimizer: config.StateStage, Sampling: math.MaxInt,
	}[r]
}

// State is the variables of a run, and where they lie on the mesh. That is all there is to DDP, ZeRO, FSDP and HSDP: the
// compiler derives the collectives.
type State struct {
	Variables map[Role][]*graph.Variable
	Layouts   map[*graph.Variable]mesh.Layout

	layout config.Layout
	// reproducible has every batch added in its order, by the rank that owns the rows of the sum.
	reproducible bool
	trained      []trainedPiece // in the order of the optimizer's parameters
	optimizer    *optim.Optimizer
}

type trainedPiece struct {
	nn.Piece
	param *nn.Param
}

// newState lists the models' weights, makes the optimizer, and places both.
func newState(models []*assemble.Model, c *config.Config, layout config.Layout) *State {
	s := &State{
		Variables: map[Role][]*graph.Variable{}, Layouts: map[*graph.Variable]mesh.Layout{},
		layout: layout, reproducible: c.Reproducible,
	}
	var params []optim.Param
	for _, m := range models {
		for _, p := range m.Params.All() {
			persists := p.Shape().Len() <= layout.PersistenceThreshold(m.Width)
			for _, piece := range p.Pieces() {
				role := Frozen
				if piece.Trains {
					role = Weight
					s.trained = append(s.trained, trainedPiece{piece, p})
					params = append(params, optimized(c, p, piece.Variable))
				}
				s.add(role, piece.Variable, s.place(piece, mesh.Replicate, s.shards(role) && !persists))
			}
		}
	}
	s.optimizer = optim.New("optimizer", updateRule(c), params)
	s.add(Optimizer, s.optimizer.Steps(), nil)
	for i, t := range s.trained {
		for _, v := range s.optimizer.StateOf(i) {
			s.add(Optimizer, v, s.stateLayout(t.Piece))
		}
	}
	return s
}

func (s *State) add(role Role, v *graph.Variable, layout mesh.Layout) {
	s.Variables[role] = append(s.Variables[role], v)
	s.Layouts[v] = layout
}

func (s *State) shards(role Role) bool { return s.layout.Stage >= role.Stage() }

// place returns a layout for a piece, or for something with its rows. It names every axis, because Redistribute leaves
// the others alone.
func (s *State) place(piece nn.Piece, onReplicas mesh.Placement, sharded bool) mesh.Layout {
	l := s.acrossBatches(onReplicas)
	l[config.TensorAxis] = mesh.Replicate
	if sharded && s.layout.Stage > 0 {
		l[config.ShardAxis], l[config.ExpertAxis] = mesh.Shard(0), mesh.Shard(0)
	} else if sharded {
		l[config.ReplicateAxis] = mesh.Shard(0) // without ZeRO, that axis has all the data ranks
	}
	maps.Copy(l, piece.Layout)
	return l
}

// stateLayout places the optimizer's state for a piece, and the gradient that the optimizer is given.
func (s *State) stateLayout(piece nn.Piece) mesh.Layout {
	return s.place(piece, mesh.Replicate, s.shards(Optimizer))
}

// sumLayout places the sum of a piece's gradients over the micro-batches of a step.
func (s *State) sumLayout(piece nn.Piece) mesh.Layout {
	return s.place(piece, s.whileSummed(), s.shards(Accumulator) || s.reproducible)
}

// whileSummed returns the placement, on a data axis, of a sum over micro-batches that is not sharded along it.
func (s *State) whileSummed() mesh.Placement {
	if s.reproducible {
		return mesh.Replicate
	}
	return mesh.Partial
}

// acrossBatches returns the layout that has one placement on every data axis.
func (s *State) acrossBatches(placement mesh.Placement) mesh.Layout {
	l := mesh.Layout{}
	for _, axis := range s.layout.Axes() {
		if axis.Data {
			l[axis.Name] = placement
		}
	}
	return l
}

// optimized returns how the optimizer treats a variable of p.
func optimized(c *config.Config, p *nn.Param, v *graph.Variable) optim.Param {
	param := optim.Param{Variable: v}
	if p.Decays() {
		param.WeightDecay = c.WeightDecay
	}
	if c.Optimizer == config.AdamW8Bit {
		param.State = optim.EightBitState
	} else if v.DType() == tensor.BFloat16 {
		param.State = optim.BFloat16State
	}
	return param
}

func updateRule(c *config.Config) optim.Rule {
	args := c.OptimArgs
	if c.Optimizer == config.SGD {
		return optim.SGD{
			Momentum: args.Momentum, Dampening: args.Dampening, Nesterov: args.Nesterov, Maximize: args.Maximize,
		}
	}
	return optim.AdamW{Beta1: c.AdamBeta1, Beta2: c.AdamBeta2, Epsilon: c.AdamEpsilon, Maximize: args.Maximize}
}
