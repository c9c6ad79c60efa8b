package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/ui/console"
	"github.com/shoal/shoal/train"
)

// answerFile answers the rows of --prompts. All that it prints goes to stderr, since the answers may go to stdout.
func (in *inference) answerFile(model source, options train.Options) (err error) {
	if in.file.Prompts == "" || in.file.Answers == "" {
		return errors.New("--prompts names a file of prompts, and --answers the file to write; give both")
	}
	for _, flag := range []string{"prompt", "input", "chat", "verbose"} {
		if in.cmd.Flags().Changed(flag) {
			return fmt.Errorf("--%s is for single questions, but --prompts gives a file of them; drop one of the two", flag)
		}
	}
	if _, err := os.Stat(in.file.Prompts); err != nil { // before the model is loaded, which may take minutes
		return fmt.Errorf("--prompts: %w", err)
	}
	ctx := in.cmd.Context()
	g, err := train.OpenGenerator(ctx, model.name, model.overrides, options, in.batched())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.Close()) }()
	screen := console.New(in.cmd.ErrOrStderr(), in.cmd.ErrOrStderr())
	in.file.Request, in.file.System, in.file.Progress = in.request, in.system, screen.Answering
	s, err := g.AnswerFile(ctx, in.file)
	screen.Close()
	if err != nil {
		return explainLength(err)
	}
	if s.CutShort > 0 {
		remark(in.cmd, "note: --max-tokens or --context-length cut %d of the answers short\n", s.CutShort)
	}
	remark(in.cmd, "Wrote %s to %s: %d tokens after %d of prompts, in %.2f s, at %.1f tokens/s\n", units.Plural(s.Rows, "answer"),
		in.file.Answers, s.Tokens, s.PromptTokens, s.Runtime.Seconds(), float64(s.Tokens)/s.Runtime.Seconds())
	return nil
}
