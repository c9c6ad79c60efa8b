package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/shoal/shoal/train"
)

const (
	usualSequences = 32
	// cachePerSequence is the default share of the cache. Most answers are far shorter than the context.
	cachePerSequence = 512
)

// modelHelp explains the argument of the verbs that generate.
const modelHelp = "The argument is a config, whose trained model is used, or the folder of a model, an adapter or a\n" +
	"checkpoint, or the name of a model on the Hugging Face Hub."

// A loader is the flags that say which model generates, and with how much room.
type loader struct{ which train.GeneratorOptions }

func (l *loader) addFlags(cmd *cobra.Command, batchNote string) {
	flags := cmd.Flags()
	flags.IntVar(&l.which.ContextLength, "context-length", 0,
		"The maximum length of a conversation, in tokens. The default is the larger of 4096 and sequence_len.")
	flags.IntVar(&l.which.Sequences, "sequences", 0, fmt.Sprintf(
		"How many answers are written at once%s. The default is %d, or fewer if memory is short.", batchNote, usualSequences))
	flags.IntVar(&l.which.CacheTokens, "cache-tokens", 0, fmt.Sprintf(
		"How many tokens those may have in all. The default is %d for each, and at least one context.", cachePerSequence))
	flags.BoolVar(&l.which.Model.Base, "base", false, "Use the base model instead of the tuned one.")
	flags.StringVar(&l.which.Model.Checkpoint, "checkpoint", "", checkpointHelp)
}

// batched returns the options with the defaults for many answers at once.
func (l *loader) batched() train.GeneratorOptions {
	which := l.which
	which.Shrink = which.Sequences == 0 && which.CacheTokens == 0
	if which.Sequences == 0 {
		which.Sequences = usualSequences
	}
	if which.CacheTokens == 0 {
		which.CacheTokens = cachePerSequence * max(which.Sequences, 1)
	}
	return which
}
