package export

import (
	"errors"
	"fmt"
	"slices"
)

// A routingRule is what an architecture allows of its routers, and of the layers that have none.
type routingRule struct {
	// normalizes says whether the chosen experts' weights add up to 1, unless tunable lets keys say that and scale them.
	normalizes, tunable bool
	dense               denseRule
}

// A denseRule says which layers may have no experts.
type denseRule int

const (
	noDense denseRule = iota
	denseFirst
	denseBetween // all but the last of each period
	denseAnywhere
)

var (
	normalized   = routingRule{normalizes: true}
	unnormalized = routingRule{}
	interleaved  = routingRule{dense: denseBetween}
	asLFM2       = routingRule{normalizes: true, dense: denseFirst}
	asDeepSeek   = routingRule{tunable: true, dense: denseFirst}
	asNemotron   = routingRule{tunable: true, dense: denseAnywhere}
)

const (
	maxExperts    = 512
	sigmoidGating = 2
)

func setExperts(a *architecture) error {
	e, sparse := a.Experts, a.layersWith("ffn_gate_inp")
	switch {
	case e.Count == 0 || a.routing.dense == denseAnywhere && !slices.Contains(sparse, true):
		return nil
	case e.Count > maxExperts:
		return fmt.Errorf("it takes at most %d experts, and this model has %d", maxExperts, e.Count)
	case a.routing.tunable:
		a.set("expert_weights_norm", e.Normalize)
		a.set("expert_weights_scale", e.Factor)
		a.set("expert_shared_count", max(1, e.SharedInner/e.Inner))
	case e.Normalize != a.routing.normalizes:
		return fmt.Errorf("its %s always routes as with norm_topk_prob: %t, and this model does not", a.name, a.routing.normalizes)
	default:
		a.scale(e.Factor, "ffn_down_exps")
	}
	a.set("expert_count", e.Count)
	a.set("expert_used_count", e.Chosen)
	a.set("expert_feed_forward_length", e.Inner)
	if e.SharedInner > 0 {
		a.set("expert_shared_feed_forward_length", e.SharedInner)
	}
	if e.KeptGroups < e.Groups {
		a.set("expert_group_count", e.Groups)
		a.set("expert_group_used_count", e.KeptGroups)
	}
	a.replace("ffn_gate_up_exps", func(c *conversion) []*conversion { return gateAndUp(c, "_exps", e.Inner) })
	for _, c := range a.ofKind("ffn_gate_exps", "ffn_up_exps", "ffn_down_exps") {
		c.stack(e.Count)
	}
	for _, c := range a.ofKind("ffn_gate_inp_shexp") {
		c.shape = c.shape[1:]
	}
	return a.setDense(sparse)
}

// gateAndUp parts a matrix in which inner rows of the gate alternate with as many of the other input.
func gateAndUp(c *conversion, ending string, inner int) []*conversion {
	return []*conversion{c.part("ffn_gate"+ending, 2*inner, 0, inner), c.part("ffn_up"+ending, 2*inner, inner, inner)}
}

// setDense says which layers have no experts, given those that have.
func (a *architecture) setDense(sparse []bool) error {
	switch a.routing.dense {
	case noDense:
		if layer := slices.Index(sparse, false); layer >= 0 {
			return fmt.Errorf("its %s has experts in every layer, but mlp_only_layers or decoder_sparse_step leaves layer %d "+
				"without", a.name, layer)
		}
	case denseFirst:
		leading := slices.Index(append(sparse, true), true)
		if slices.Contains(sparse[leading:], false) {
			return errors.New("it needs the dense layers of mlp_layer_types to come first")
		}
		a.set("leading_dense_block_count", leading)
		a.set("expert_gating_func", sigmoidGating)
		a.addZeros("ffn_gate_inp", "exp_probs_b")
	case denseBetween:
		period, even := periodOf(sparse)
		if !even {
			return errors.New("it needs moe_layers to come at even intervals")
		}
		a.set("interleave_moe_layer_step", period)
	case denseAnywhere:
	}
	return nil
}
