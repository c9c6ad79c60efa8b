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
	"syscall"

	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/train"
)

const resetCommand = "/reset"

// converse answers each line of stdin, until that ends. Ctrl-C ends an answer, or between answers the chat.
func (in *inference) converse(stdin io.Reader) error {
	ctx, release := signal.NotifyContext(context.WithoutCancel(in.cmd.Context()), syscall.SIGTERM)
	defer release()
	interactive := isTerminal(stdin)
	if !interactive {
		ctx = in.cmd.Context()
	} else if in.generator.Converses() {
		in.remark("End a line with \\ to go on in the next. %s starts over, and Ctrl-D leaves.\n", resetCommand)
	} else {
		in.remark("End a line with \\ to go on in the next. Ctrl-D leaves.\n" +
			"The model was not trained on conversations, so it sees each question alone.\n")
	}
	turns := make(chan typedTurn)
	go readTurns(ctx, stdin, turns)
	var history []train.Message
	for {
		if interactive {
			in.remark("\n> ")
		}
		question, err := awaitTurn(ctx, turns)
		if interactive && err != nil {
			in.remark("\n")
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
		in.remark("warning: %v\n", err)
	case turn.Err() == nil:
		return nil, err
	}
	return history, nil
}

// A typedTurn is a question, or why there are no more.
type typedTurn struct {
	text string
	err  error
}

func awaitTurn(ctx context.Context, turns <-chan typedTurn) (string, error) {
	ctx, release := signal.NotifyContext(ctx, os.Interrupt)
	defer release()
	select {
	case turn := <-turns:
		return turn.text, turn.err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// readTurns sends each line, joined to the next if it ends in a backslash, and then an error.
func readTurns(ctx context.Context, stdin io.Reader, turns chan<- typedTurn) {
	send := func(turn typedTurn) {
		select {
		case turns <- turn:
		case <-ctx.Done():
		}
	}
	lines := bufio.NewScanner(stdin) // package textfile reads ahead, and whoever asks may wait for the answer
	lines.Buffer(nil, maxPromptBytes)
	var text strings.Builder
	for ctx.Err() == nil && text.Len() <= maxPromptBytes && lines.Scan() {
		line, continues := strings.CutSuffix(strings.TrimPrefix(lines.Text(), "\ufeff"), `\`)
		text.WriteString(line)
		if continues {
			text.WriteByte('\n')
			continue
		}
		send(typedTurn{text: text.String()})
		text.Reset()
	}
	switch err := lines.Err(); {
	case errors.Is(err, bufio.ErrTooLong) || text.Len() > maxPromptBytes:
		send(typedTurn{err: fmt.Errorf("a turn is longer than the limit of %s", units.Bytes(maxPromptBytes))})
	case err != nil:
		send(typedTurn{err: fmt.Errorf("standard input: %w", err)})
	default:
		send(typedTurn{text: text.String()})
		send(typedTurn{err: io.EOF})
	}
}
