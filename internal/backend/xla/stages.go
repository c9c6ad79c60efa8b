package xla

import (
	"slices"

	"github.com/shoal/shoal/internal/compiler/ir"
	"github.com/shoal/shoal/mesh"
)

// A stage is one block of a model, forward or backward. XLA orders the work within a stage. Left to order the stages too, it
// would put off the gradients' collectives and save what was to be recomputed, so barriers stand between them.
//
// While a stage computes, the weights of the next are gathered, and the gradients of the one before are summed over the data
// ranks. Each of those starts after one barrier and ends before the next, so XLA can combine a stage's collectives into one
// message but cannot combine those of two stages.
type stage struct {
	nodes    []*ir.Node
	backward bool
	// overlapped marks the nodes that have been moved here from a neighbour. lends says that some of its own have been moved.
	overlapped map[*ir.Node]bool
	lends      bool

	held []*ir.Value // what goes through the barrier at its start
}

// stagesOf divides a region's nodes, whose kept values outlast it.
func stagesOf(nodes []*ir.Node, kept []*ir.Value, grid mesh.Mesh) []*stage {
	stages := splitByBlock(nodes)
	stages = append(stages, splitOffUpdate(stages[len(stages)-1], grid)...)
	for i := len(stages) - 1; i > 0; i-- {
		if stages[i].backward {
			sums := stages[i].borrow(stages[i-1], gradientSums(stages[i-1].nodes, stages[i].nodes, grid))
			stages[i].nodes = append(sums, stages[i].nodes...)
		}
	}
	for i := 1; i < len(stages); i++ {
		// The first stage has no barrier that could tell a weight's second gather from its first.
		gathers := stages[i-1].borrow(stages[i], weightGathers(stages[i].nodes, i > 1))
		stages[i-1].nodes = append(stages[i-1].nodes, gathers...)
	}
	u := surveyUses(stages, kept)
	for i := 1; i < len(stages); i++ {
		s := stages[i]
		if s.backward || s.lends || len(s.overlapped) > 0 {
			u.holdArguments(s, i)
		}
		if s.backward {
			u.holdResults(s, stages[i-1].nodes, i)
		}
	}
	return stages
}

// splitByBlock starts a stage where the block or the pass of the products changes. Lighter work stays beside the product
// that it follows.
func splitByBlock(nodes []*ir.Node) (stages []*stage) {
	start, previous := 0, -1
	end := func(at int) {
		stages = append(stages, &stage{
			nodes: slices.Clone(nodes[start:at]), backward: previous >= 0 && nodes[previous].Backward,
			overlapped: map[*ir.Node]bool{},
		})
		start = at
	}
	for i, n := range nodes {
		if !n.Op.IsHeavy() {
			continue
		}
		isAlike := func(m *ir.Node) bool { return m.Block == n.Block && m.Backward == n.Backward }
		if previous >= 0 && !isAlike(nodes[previous]) {
			end(previous + slices.IndexFunc(nodes[previous:], isAlike))
		}
		previous = i
	}
	end(len(nodes))
	return stages
}

// splitOffUpdate returns a stage for the last block's sums and for what follows the backward pass, if there are such sums.
// Those that overlap the block are then not joined to them. All of the update must move, or the barrier would cut its kernels.
func splitOffUpdate(last *stage, grid mesh.Mesh) []*stage {
	moves := gradientSums(last.nodes, nil, grid)
	if !last.backward || !slices.ContainsFunc(last.nodes, func(n *ir.Node) bool { return moves[n] }) {
		return nil
	}
	for _, n := range slices.Backward(last.nodes) {
		if n.Backward || n.Op.IsHeavy() {
			break
		}
		moves[n] = true
	}
	return []*stage{{nodes: last.take(moves), backward: true, overlapped: map[*ir.Node]bool{}}}
}

// weightGathers marks the gathers of variables with their casts, and if asked to also those that are recomputed.
func weightGathers(nodes []*ir.Node, redoneToo bool) map[*ir.Node]bool {
	marked := map[*ir.Node]bool{}
	for _, n := range nodes {
		if n.GathersVariable() && (redoneToo || !n.Redone) {
			marked[n], marked[n.Args[0].Node] = true, true
		}
	}
	return marked
}

// gradientSums marks the sums over data ranks, and all that nodes computes from them. It leaves out those that a product here
// or in the next stage needs, such as the results of experts, since they could overlap nothing.
func gradientSums(nodes, next []*ir.Node, grid mesh.Mesh) map[*ir.Node]bool {
	both, needed := slices.Concat(nodes, next), map[*ir.Node]bool{}
	for _, n := range slices.Backward(both) {
		for arg := range n.Operands() {
			needed[arg.Node] = needed[arg.Node] || needed[n] || n.Op.IsHeavy()
		}
	}
	marked := map[*ir.Node]bool{}
	for _, n := range both {
		marked[n] = n.Op == ir.AllReduce && grid.Axes()[n.Attr.(ir.Exchange).Axis].Data && !needed[n]
		for arg := range n.Operands() {
			marked[n] = marked[n] || marked[arg.Node]
		}
	}
	return marked
}

// take removes the marked nodes, and returns them.
func (s *stage) take(marked map[*ir.Node]bool) []*ir.Node {
	taken := slices.DeleteFunc(slices.Clone(s.nodes), func(n *ir.Node) bool { return !marked[n] })
	s.nodes = slices.DeleteFunc(s.nodes, func(n *ir.Node) bool { return marked[n] })
	return taken
}

// borrow takes the marked nodes of a neighbour, to overlap them.
func (s *stage) borrow(from *stage, marked map[*ir.Node]bool) []*ir.Node {
	nodes := from.take(marked)
	for _, n := range nodes {
		s.overlapped[n], from.lends = true, true
	}
	return nodes
}

// uses says where values are made and last needed, by the indices of stages.
type uses struct {
	made    map[*ir.Node]int
	lastUse map[*ir.Value]int
}

func surveyUses(stages []*stage, kept []*ir.Value) uses {
	u := uses{made: map[*ir.Node]int{}, lastUse: map[*ir.Value]int{}}
	for i, s := range stages {
		for _, n := range s.nodes {
			u.made[n] = i
			for arg := range n.Operands() {
				u.lastUse[arg] = i
			}
		}
	}
	for _, v := range kept {
		u.lastUse[v] = len(stages)
	}
	return u
}

// isWorthHolding leaves out what costs nothing to keep, and what XLA should see through.
func isWorthHolding(v *ir.Value) bool {
	return v.Rank() > 0 && v.Node.Op != ir.Constant && v.Node.Op != ir.Broadcast
}

func (s *stage) hold(v *ir.Value) {
	if isWorthHolding(v) && !slices.Contains(s.held, v) {
		s.held = append(s.held, v)
	}
}

// holdArguments holds what stage i takes from the one before, what its collectives send, and what it takes from the forward
// pass. XLA would otherwise find the parts that a gradient has in common with the forward pass, and save those too.
func (u uses) holdArguments(s *stage, i int) {
	restarted := map[*ir.Node]bool{} // recomputation that depends on the barrier
	for _, n := range s.nodes {
		var outside []*ir.Value
		for arg := range n.Operands() {
			restarted[n] = restarted[n] || n.Redone && restarted[arg.Node]
			made, isComputed := u.made[arg.Node]
			if isComputed && made == i || !isWorthHolding(arg) {
				continue
			}
			outside = append(outside, arg)
			isHandedOn, isSaved := isComputed && made == i-1, isComputed && n.Backward && !arg.Node.Backward
			if isHandedOn || isSaved || s.overlapped[n] {
				s.hold(arg)
			}
		}
		if n.Redone && !restarted[n] && len(outside) > 0 {
			restarted[n] = true
			s.hold(outside[0])
		}
	}
}

// holdResults has stage i wait for all that the nodes before it leave, such as gradients that only the update needs.
func (u uses) holdResults(s *stage, before []*ir.Node, i int) {
	for _, n := range before {
		for v := range n.Values() {
			if u.lastUse[v] >= i {
				s.hold(v)
			}
		}
	}
}
