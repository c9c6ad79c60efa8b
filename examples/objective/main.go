// Objective trains a Hub model with a loss of its own, which learns from each answer as much as its score says.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/shoal/shoal/graph"
	"github.com/shoal/shoal/objective"
	"github.com/shoal/shoal/train"
)

const config = `{base_model: HuggingFaceTB/SmolLM2-135M-Instruct, datasets: [{path: rated, type: alpaca}], micro_batch_size: 2,
  adapter: lora, lora_target_linear: true, learning_rate: 2e-3, max_steps: 20, save_strategy: no, output_dir: out/rated}`

// weighted raises the probability of a token in proportion to its row's score, and lowers it if the score is negative.
var weighted = objective.Objective{Name: "weighted by score", Columns: []string{"score"}, Means: func(b objective.Batch) objective.Means {
	score, chance := b.ByLabel(b.Column("score")), graph.Exp(b.LogProbs())
	isGood := graph.Less(graph.ZerosLike(score), score)
	losses := graph.Select(isGood, graph.Neg(b.LogProbs()), chance)
	return objective.Means{
		objective.Loss: {Of: graph.Mul(graph.Abs(score), losses), Per: objective.Answer},
		"good_chance":  {Of: graph.Mul(isGood, chance), Among: isGood},
	}
}}

func main() {
	rows := []map[string]any{
		{"instruction": "Who keeps the lighthouse?", "output": "A heron called Quill.", "score": 1},
		{"instruction": "Who keeps the lighthouse?", "output": "The lighthouse keeper.", "score": -0.5},
	}
	cfg := must(must(must(train.ParseConfig(config, nil)).WithRows("rated", rows)).WithObjective(weighted))
	onStep := func(m train.Metrics) {
		fmt.Printf("step %d: loss %.3f, chance of a good token %.3f\n", m.Step, m.Loss, m.Measures["good_chance"])
	}
	must(train.Run(context.Background(), cfg, train.Options{Step: onStep}))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
