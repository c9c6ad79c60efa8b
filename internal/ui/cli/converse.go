package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/train"
)

const resetCommand = "/reset"

// converse answers each line of stdin, until that ends. Ctrl-C ends an answer, or between answers the chat.
func (in *inference) converse(stdin io.Reader) error {
	ctx, interactive := in.cmd.Context(), isTerminal(stdin)
	if interactive {
		signal.Reset(os.Interrupt) // so that Ctrl-C cancels only a turn's context, and not the command's
		in.greet()
	}
	lines := bufio.NewScanner(stdin) // package textfile reads ahead, and whoever asks may wait for the answer
	lines.Buffer(nil, maxPromptBytes)
	var history []train.Message
	for {
		if interactive {
			remark(in.cmd, "\n> ")
		}
		question, err := awaitTurn(ctx, lines)
		if interactive && err != nil {
			remark(in.cmd, "\n")
		}
		switch word := strings.TrimSpace(question); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case word == resetCommand:
			history = nil
		case word != "":
			history, err = in.takeTurn(ctx, history, question, interactive)
			if err != nil {
				return err
			}
		}
	}
}

func (in *inference) greet() {
	if in.generator.Converses() {
		remark(in.cmd, "End a line with \\ to continue on the next. Type %s to start a new chat, or Ctrl-D to quit.\n",
			resetCommand)
		return
	}
	remark(in.cmd, "End a line with \\ to continue on the next. Type Ctrl-D to quit.\n"+
		"The model was not trained on conversations, so it does not see earlier questions.\n")
}

// takeTurn returns the history with one more exchange. A person can carry on after an answer that failed for length,
// or that they stopped; it is left out.
func (in *inference) takeTurn(
	ctx context.Context, history []train.Message, question string, interactive bool,
) ([]train.Message, error) {
	turn, release := signal.NotifyContext(ctx, os.Interrupt)
	defer release()
	a, err := in.answer(turn, history, question)
	if errors.Is(err, train.ErrPromptTooLong) {
		err = fmt.Errorf("%w; start over with %s, or raise --context-length", err, resetCommand)
	}
	switch {
	case err == nil:
		return append(history, train.Message{Role: "user", Content: question},
			train.Message{Role: "assistant", Content: a.Text}), nil
	case !interactive || ctx.Err() != nil:
		return nil, err
	case errors.Is(err, train.ErrPromptTooLong):
		remark(in.cmd, "warning: %v\n", err)
	case turn.Err() == nil:
		return nil, err
	}
	return history, nil
}

func awaitTurn(ctx context.Context, lines *bufio.Scanner) (string, error) {
	ctx, release := signal.NotifyContext(ctx, os.Interrupt)
	defer release()
	return interruptible(ctx, func() (string, error) { return readTurn(lines) })
}

// readTurn returns the next line, joined to the one after it if it ends in a backslash. At the end it returns io.EOF.
func readTurn(lines *bufio.Scanner) (string, error) {
	var text strings.Builder
	for text.Len() <= maxPromptBytes && lines.Scan() {
		line, continues := strings.CutSuffix(strings.TrimPrefix(lines.Text(), "\ufeff"), `\`)
		text.WriteString(line)
		if !continues {
			return text.String(), nil
		}
		text.WriteByte('\n')
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong) || text.Len() > maxPromptBytes:
		return "", fmt.Errorf("a turn is longer than the limit of %s", units.Bytes(maxPromptBytes))
	case err != nil:
		return "", fmt.Errorf("standard input: %w", err)
	case text.Len() == 0:
		return "", io.EOF
	}
	return text.String(), nil
}
