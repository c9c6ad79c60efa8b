package family

import (
	"math"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/nn"
)

// latentAttention makes its queries, keys and values from narrow normed vectors. A head's query and key have a part that
// is left as it is and a part that is rotated, and all heads share the key's rotated part.
type latentAttention struct {
	latentConfig
	query    chain
	compress *nn.Linear // gives the narrow vector and the shared part of the key
	expand   chain      // gives each head's own part of the key, and its value
	out      *nn.Linear
	scoring
}

type latentConfig struct {
	queryRank, rank     int // queryRank is 0 if the query has no bottleneck
	own, rotated, value int // the sizes of the parts of a head
}

// Forward implements mixer.
func (a *latentAttention) Forward(p *pass, x graph.Value) graph.Value {
	q := p.rotation.applyFrom(splitHeads(a.query.Forward(p, x), a.own+a.rotated), a.own)
	compressed := a.compress.ForwardSections(x)
	kv := partition(splitHeads(a.expand.Forward(p, compressed[0]), a.own+a.value), 2, a.own, a.value)
	shared := p.rotation.apply(splitHeads(compressed[1], a.rotated))
	k := graph.Concat(2, kv[0], graph.Broadcast(shared, q.Dim(0), q.Dim(1), shared.Dim(2)))
	mixed, _ := attend(p, q, k, kv[1], a.options(p, x))
	return a.out.Forward(joinHeads(mixed))
}

// readLatent reads latent attention and its rope. c.latent holds the defaults.
func (c *decoderConfig) readLatent(f *fields) {
	l := &c.latent
	if f.isNull("q_lora_rank") {
		l.queryRank = 0
	}
	l.queryRank = f.size("q_lora_rank", l.queryRank, maxWidth)
	l.rank = f.size("kv_lora_rank", l.rank, maxWidth)
	l.own = f.size("qk_nope_head_dim", l.own, maxHeadSize)
	l.value = f.size("v_head_dim", l.value, maxHeadSize)
	l.rotated = int(f.number("qk_rope_head_dim", float64(l.rotated), "an even number from 2 to 4096",
		func(x float64) bool { return 0 < x && x <= maxHeadSize && math.Mod(x, 2) == 0 }))
	if c.kvHeads != c.heads {
		f.conflictf("num_key_value_heads", "(%d) must equal num_attention_heads (%d) in latent attention", c.kvHeads, c.heads)
	}
	c.readAttentionBias(f)

	c.headSize = l.own + l.rotated
	rope := c.ropeConfig()
	rope.headSize, rope.adjacent = l.rotated, f.flag("rope_interleave", true)
	c.rope = rope.read(f)
	c.scoreScale = c.rope.sharpness / math.Sqrt(float64(c.headSize))
	c.mix = layerBuilder.latentAttention
}

func (b layerBuilder) latentAttention() mixer {
	b.model.kvHeads = append(b.model.kvHeads, b.heads)
	a := &latentAttention{latentConfig: b.latent, scoring: b.scoring()}
	b = b.in("self_attn").fork()
	b.epsilon = 1e-6                                               // transformers gives these norms no epsilon from the config
	b.model.family.loraTargets = []string{"q_b_proj", "kv_b_proj"} // which hold the query and the value
	if a.queryRank == 0 {
		b.model.family.loraTargets[0] = "q_proj"
		a.query = chain{plain(b.columnwise("q_proj", b.width, false, b.heads*b.headSize).Forward)}
	} else {
		a.query = chain{
			plain(b.linear("q_a_proj", b.width, b.qkvBias, a.queryRank).Forward),
			b.norm("q_a_layernorm", a.queryRank),
			plain(b.columnwise("q_b_proj", a.queryRank, false, b.heads*b.headSize).Forward),
		}
	}
	a.compress = b.linear("kv_a_proj_with_mqa", b.width, b.qkvBias, a.rank, a.rotated)
	a.expand = chain{
		b.norm("kv_a_layernorm", a.rank),
		plain(b.columnwise("kv_b_proj", a.rank, false, b.heads*(a.own+a.value)).Forward),
	}
	a.out = b.rowwise("o_proj", b.heads*a.value, b.width, b.outBias)
	return a
}
