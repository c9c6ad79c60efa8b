package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/ui/console"
	"github.com/shoal/shoal/train"
)

// maxPromptBytes is far more than any context holds.
const maxPromptBytes = 16 << 20

// inference is the flags of that verb, and then its state.
type inference struct {
	loader
	file                  train.FileRequest
	request               train.Request
	prompt, system, input string
	chat, verbose         bool

	cmd       *cobra.Command
	generator *train.Generator
}

func newInference() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inference MODEL_OR_CONFIG",
		Short: "Ask the tuned model a question or a file of them, or chat with it",
		Long: "Print the tuned model's answer, using the prompt format and the stop tokens that it was trained with.\n" +
			"The question comes from --prompt, or else from standard input. If that is a terminal, a chat starts.\n" + modelHelp,
		Example: `  shoal inference finetune.yml
  shoal inference finetune.yml --prompt 'What is the capital of Peru?' --base
  shoal inference finetune.yml --temperature 0.7 --top-p 0.9 --seed 1 < question.txt
  shoal inference finetune.yml --prompts questions.jsonl --answers answers.jsonl`,
	}
	in, flags := &inference{cmd: cmd}, cmd.Flags()
	flags.StringVar(&in.prompt, "prompt", "", "The question to answer, or the text to continue.")
	flags.StringVar(&in.system, "system", "", "A system prompt.")
	flags.StringVar(&in.input, "input", "",
		"The input that goes with the instruction, for a model trained on alpaca or custom rows.")
	flags.BoolVar(&in.chat, "chat", false,
		"Treat each line of standard input as a turn of a chat, even if it is not a terminal.")
	flags.StringVar(&in.file.Prompts, "prompts", "",
		"A file of prompts to answer: rows in any format of a data set, or a .txt file with one on each line.")
	flags.StringVar(&in.file.Answers, "answers", "", "The JSONL file to which each row of --prompts is written with its answer.")
	flags.IntVar(&in.request.MaxTokens, "max-tokens", 1024, "The maximum length of an answer, in tokens. 0 means no limit.")
	flags.Float64Var(&in.request.Temperature, "temperature", 0, "The sampling temperature. "+
		"At 0, the likeliest token is always chosen.")
	flags.Float64Var(&in.request.TopP, "top-p", 1, "Sample from only the likeliest tokens whose probabilities add up to this.")
	flags.IntVar(&in.request.TopK, "top-k", 0, "Sample from only this many of the likeliest tokens. 0 means all.")
	flags.Float64Var(&in.request.MinP, "min-p", 0, "Sample from only the tokens with this share of the likeliest one's probability.")
	flags.Float64Var(&in.request.RepetitionPenalty, "repetition-penalty", 1,
		"Make the tokens of the prompt and the answer less likely by this factor on their logits, as transformers does.")
	flags.Float64Var(&in.request.PresencePenalty, "presence-penalty", 0, "Take this from the logit of each token in the answer.")
	flags.Float64Var(&in.request.FrequencyPenalty, "frequency-penalty", 0, "Take this from it for each time that it is there.")
	flags.StringArrayVar(&in.request.Stop, "stop", nil, "A text that ends an answer, and is left out of it. It can be repeated.")
	in.addFlags(cmd, ", with --prompts")
	flags.BoolVar(&in.verbose, "verbose", false, "Also print the full prompt that the model reads, and the speed.")
	return readModel(cmd, in.run)
}

func (in *inference) run(model source, options train.Options) (err error) {
	ctx, stdin := in.cmd.Context(), in.cmd.InOrStdin()
	if in.request.TopP == 0 {
		return errors.New("--top-p: 0 leaves no token to sample; use a value above 0 and at most 1")
	}
	if err := in.request.Validate(); err != nil {
		return err
	}
	if in.file.Prompts != "" || in.file.Answers != "" {
		return in.answerFile(model, options)
	}
	switch given := in.cmd.Flags().Changed("prompt"); {
	case given && in.chat:
		return errors.New("--prompt asks one question, but --chat reads many; drop one of them")
	case !given && (in.chat || isTerminal(stdin)):
		in.chat = true
	case !given:
		in.prompt, err = interruptible(ctx, func() (string, error) { return readPrompt(stdin) })
		if err != nil {
			return err
		}
	}
	if !in.chat && strings.TrimSpace(in.prompt) == "" {
		return errors.New("the prompt is empty; give one with --prompt or on standard input")
	}
	in.generator, err = train.OpenGenerator(ctx, model.name, model.overrides, options, in.which)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, in.generator.Close()) }()
	if in.chat {
		return in.converse(stdin)
	}
	_, err = in.answer(ctx, nil, in.prompt)
	return explainLength(err)
}

func explainLength(err error) error {
	if errors.Is(err, train.ErrPromptTooLong) {
		return fmt.Errorf("%w; shorten it, or raise --context-length", err)
	}
	return err
}

func isTerminal(stream any) bool {
	file, ok := stream.(interface{ Fd() uintptr })
	return ok && term.IsTerminal(int(file.Fd()))
}

// interruptible returns what read does, unless ctx ends first. A read cannot be stopped, so it is then left waiting.
func interruptible(ctx context.Context, read func() (string, error)) (string, error) {
	var text string
	done := make(chan error, 1)
	go func() {
		var err error
		text, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return text, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// readPrompt returns all of stdin, with Unix line ends and without the last one.
func readPrompt(stdin io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(textfile.NewReader(stdin), maxPromptBytes+1))
	if err != nil {
		return "", fmt.Errorf("standard input: %w", err)
	}
	if len(text) > maxPromptBytes {
		return "", fmt.Errorf("standard input is longer than the limit of %s for a prompt", units.Bytes(maxPromptBytes))
	}
	return strings.TrimSuffix(strings.ReplaceAll(string(text), "\r\n", "\n"), "\n"), nil
}

// answer streams the answer to a question that follows the earlier turns.
func (in *inference) answer(ctx context.Context, earlier []train.Message, question string) (train.Answer, error) {
	r, out := in.request, in.cmd.OutOrStdout()
	if in.system != "" {
		r.Messages = append(r.Messages, train.Message{Role: "system", Content: in.system})
	}
	r.Messages = append(append(r.Messages, earlier...), train.Message{Role: "user", Content: question})
	if in.input != "" {
		r.Messages = append(r.Messages, train.Message{Role: "input", Content: in.input})
	}
	if in.verbose {
		if prompt, err := in.generator.Prompt(r.Messages); err == nil { // Generate reports the error
			remark(in.cmd, "prompt: %q\n", prompt)
		}
	}
	terminal := isTerminal(out)
	r.Stream = func(text string) error {
		if terminal { // in a pipe or a file, the answer is data
			text = textfile.Escape(strings.ReplaceAll(text, "\r", ""))
		}
		_, err := io.WriteString(out, text)
		return err
	}
	a, err := in.generator.Generate(ctx, r)
	if len(a.Tokens) > 0 && !strings.HasSuffix(a.Text, "\n") {
		if ending := r.Stream("\n"); err == nil {
			err = ending
		}
	}
	switch {
	case err != nil:
		return a, err
	case !a.Ended && len(a.Tokens) == r.MaxTokens:
		remark(in.cmd, "note: the answer was cut short by --max-tokens %d\n", r.MaxTokens)
	case !a.Ended:
		remark(in.cmd, "note: the answer was cut short by --context-length %d\n", a.PromptTokens+len(a.Tokens))
	}
	if in.verbose {
		remark(in.cmd, "%s\n", console.Speed(a))
	}
	return a, nil
}
