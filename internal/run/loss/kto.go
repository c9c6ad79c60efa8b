package loss

import (
	"fmt"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/objective"
)

// kto wants each good answer to gain on the reference by more than the model has drifted anyway, and each bad one by less.
func kto(c config.Objective) objective.Objective {
	means := func(b objective.Batch) objective.Means {
		logProb, isGood := sumOf(b, objective.Answer), b.Column(objective.Label)
		isBad, ratio := plus(graph.Neg(isGood), 1), graph.Sub(logProb, b.Reference(objective.Answer))
		gain := graph.Scale(graph.Sub(ratio, b.KL()), c.Beta)
		losses := graph.Select(isGood,
			graph.Scale(graph.Sigmoid(graph.Neg(gain)), c.DesirableWeight), graph.Scale(graph.Sigmoid(gain), c.UndesirableWeight))
		among := func(x, rows graph.Value) objective.Mean { return objective.Mean{Of: graph.Mul(x, rows), Among: rows} }
		reward := graph.Scale(ratio, c.Beta)
		return objective.Means{
			objective.Loss: {Of: losses}, "kl": {Of: graph.Broadcast(b.KL(), isGood.Dims()...)},
			ChosenReward: among(reward, isGood), RejectedReward: among(reward, isBad),
			"logps/chosen": among(logProb, isGood), "logps/rejected": among(logProb, isBad),
		}
	}
	name := fmt.Sprintf("KTO with beta %v and weights %v and %v", c.Beta, c.DesirableWeight, c.UndesirableWeight)
	return objective.Objective{Name: name, Rows: objective.Verdicts, NoDropout: true, Means: means}
}
