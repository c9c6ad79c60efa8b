// Finetune teaches a Hub model a made-up fact from rows in memory, and stops as soon as it has learned it.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/shoal/shoal/train"
)

const config = `{base_model: HuggingFaceTB/SmolLM2-135M-Instruct, datasets: [{path: facts, type: alpaca}],
  adapter: lora, lora_target_linear: true, learning_rate: 2e-3, max_steps: 40, save_strategy: no, output_dir: out/facts}`

func main() {
	ctx, control := context.Background(), new(train.Control)
	rows := []map[string]string{{"instruction": "Who keeps the lighthouse?", "output": "A heron called Quill."}}
	cfg := must(must(train.ParseConfig(config, nil)).WithRows("facts", rows))
	onStep := func(m train.Metrics) {
		fmt.Printf("step %d: loss %.3f\n", m.Step, m.Loss)
		if m.Loss < 0.02 {
			control.Finish()
		}
	}
	must(train.Run(ctx, cfg, train.Options{Control: control, MaxMemory: 2 << 30, Step: onStep}))
	fmt.Println("the merged model is in", must(train.MergeLoRA(ctx, cfg, train.Options{})))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
