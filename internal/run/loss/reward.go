package loss

import (
	"fmt"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/internal/config"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/tensor"
)

// accuracy is TRL's name for the share of pairs, or of steps, that a classifier gets right.
const accuracy = "accuracy"

// reward is the Bradley-Terry loss, with a term that keeps the scores, which it leaves free to shift, around 0.
func reward(c config.Objective) objective.Objective {
	means := func(b objective.Batch) objective.Means {
		scores := graph.Sum(b.Scores(), 1) // of its one column
		good, bad := b.ByRow(scores, objective.Chosen), b.ByRow(scores, objective.Rejected)
		lead, both := graph.Sub(good, bad), graph.Add(good, bad)
		losses := surprise(graph.Sub(lead, b.Column(objective.Margin)))
		return objective.Means{
			objective.Loss: {Of: graph.Add(losses, graph.Scale(square(both), c.Centering))},
			accuracy:       {Of: graph.Less(bad, good)},
			"margin":       {Of: lead},
			"mean_reward":  {Of: graph.Scale(both, 0.5)},
		}
	}
	name := fmt.Sprint("a reward model with centring ", c.Centering)
	return objective.Objective{Name: name, Rows: objective.RatedPairs, NoDropout: true, Means: means}
}

// processReward is the mean cross-entropy of the steps' classes.
var processReward = objective.Objective{
	Name: "a process reward model", Rows: objective.Steps,
	Means: func(b objective.Batch) objective.Means {
		scores, classes := b.Scores(), b.Classes()
		likeliest := graph.Sum(graph.Cast(graph.TopK(scores, 1), tensor.Float32), 1)
		return objective.Means{
			objective.Loss: {Of: graph.CrossEntropy(scores, classes), Per: objective.Answer},
			accuracy:       {Of: graph.Equal(likeliest, graph.Cast(classes, tensor.Float32)), Per: objective.Answer},
		}
	},
}
