package train

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/shoal/shoal/internal/base/durable"
	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/base/splitmix"
	"github.com/shoal/shoal/internal/data/corpus"
	"github.com/shoal/shoal/internal/store/hub"
	"github.com/shoal/shoal/internal/text/chat"
)

// rowsAhead is how many rows for each sequence may be done while an earlier one is still being answered.
const rowsAhead = 32

// FileRequest asks for an answer to each row of a file.
type FileRequest struct {
	// Request has the settings of every answer, and no Messages, Prompt or Stream. A row's answer depends on the row, its
	// number and the Seed, which is the config's if it is 0.
	Request
	// Prompts is a file in any format of a data set. A row has messages, a prompt, or the columns of the rows that the model
	// was trained on, and any answer that it has is left out. Each line of a text file is a prompt, unless it is blank.
	Prompts string
	// System, unless empty, is the system prompt of every row.
	System string
	// Answers is the JSONL file to write. It replaces nothing but an earlier file of answers, and appears only once it is
	// whole. It may also be a pipe.
	Answers string
	// Progress, unless nil, is called after each row. The total is 0 if Prompts is a pipe.
	Progress func(Progress)
}

// FileSummary says what answering a file took.
type FileSummary struct {
	Rows int
	// CutShort counts the answers that the model did not end itself.
	CutShort             int
	PromptTokens, Tokens int
	// Runtime leaves out the check of the rows.
	Runtime time.Duration
}

// generated is the columns that an answer adds to its row.
type generated struct {
	Text   string `json:"generated_text"`
	Calls  []Call `json:"generated_calls,omitempty"`
	Tokens int    `json:"generated_tokens"`
	Ended  bool   `json:"generated_ended"`
}

var generatedColumns = []string{"generated_text", "generated_calls", "generated_tokens", "generated_ended"}

// A fileRow is a row on its way from one file to the other.
type fileRow struct {
	columns []byte
	place   corpus.Place
	request Request

	done   chan struct{} // closed once these are set
	answer Answer
	err    error
}

// AnswerFile writes each row of a file, in order, with the columns generated_text, generated_tokens and generated_ended, and
// generated_calls if the answer calls a tool. It checks all rows before it answers any, unless they come through a pipe.
func (g *Generator) AnswerFile(ctx context.Context, f FileRequest) (s FileSummary, err error) {
	if len(f.Messages) > 0 || len(f.Prompt.Tokens) > 0 || f.Stream != nil {
		return s, errors.New("a file's rows are the prompts, so the request can have no Messages, Prompt or Stream")
	}
	if err := f.Validate(); err != nil {
		return s, err
	}
	output, toPipe := g.out.Answers(f.Answers), isPipe(f.Answers)
	if !toPipe {
		if err := output.Check(); err != nil {
			return s, err
		}
	}
	total, err := g.checkRows(ctx, f)
	if err != nil {
		return s, err
	}
	write := func(w io.Writer) (err error) {
		s, err = g.answerRows(ctx, f, total, w)
		return err
	}
	if toPipe {
		pipe, err := os.OpenFile(f.Answers, os.O_WRONLY, 0)
		if err != nil {
			return s, err
		}
		err = errors.Join(write(pipe), pipe.Close())
		return s, err
	}
	if err := durable.ReplaceWith(g.out.Disk, host.RealPath(f.Answers), write); err != nil {
		return s, err
	}
	output.Record()
	return s, nil
}

// isPipe reports whether there is something other than a plain file at a path.
func isPipe(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular()
}

// checkRows returns how many rows there are, or 0 if they can be read only once.
func (g *Generator) checkRows(ctx context.Context, f FileRequest) (total int, _ error) {
	switch info, err := os.Stat(f.Prompts); {
	case err != nil:
		return 0, err
	case info.IsDir():
		return 0, fmt.Errorf("%s is a folder; name a file of prompts", f.Prompts)
	case !info.Mode().IsRegular():
		return 0, nil
	}
	for _, err := range g.readRows(ctx, f) {
		if err != nil {
			return 0, err
		}
		total++
	}
	return total, nil
}

// readRows yields the rows with their requests, and ends after any error.
func (g *Generator) readRows(ctx context.Context, f FileRequest) iter.Seq2[*fileRow, error] {
	return func(yield func(*fileRow, error) bool) {
		rows, err := corpus.Open(ctx, corpus.Spec{Path: f.Prompts}, hub.Options{})
		if err != nil {
			yield(nil, err)
			return
		}
		for record, err := range rows.Records(ctx, g.format.QuestionColumns()) {
			var row *fileRow
			if err == nil {
				row, err = g.readRow(record, f)
			}
			if !yield(row, cmp.Or(ctx.Err(), err)) || err != nil {
				return
			}
		}
	}
}

func (g *Generator) readRow(record corpus.Record, f FileRequest) (_ *fileRow, err error) {
	row := &fileRow{columns: slices.Clone(record.JSON), place: record.Place, request: f.Request, done: make(chan struct{})}
	asked, err := questionIn(row.columns, f.System)
	if err == nil {
		row.request.Prompt, err = g.encodeRow(asked, chat.Asking{AsTrained: true})
	}
	if err == nil {
		err = g.Check(row.request)
	}
	if err != nil {
		return nil, fmt.Errorf("%v: %w", row.place, err)
	}
	return row, nil
}

// questionIn returns a row with the system prompt, unless it has a column that would be lost.
func questionIn(row []byte, system string) ([]byte, error) {
	var columns map[string]jsontext.Value
	if err := json.Unmarshal(row, &columns, jsontext.AllowDuplicateNames(true)); err != nil {
		return nil, err
	}
	for _, name := range generatedColumns {
		if columns[name] != nil {
			return nil, fmt.Errorf("the answer would take the place of the column %s; rename that", name)
		}
	}
	if system == "" {
		return row, nil
	}
	if own := strings.TrimSpace(string(columns["system"])); own != "" && own != "null" && own != `""` {
		return nil, errors.New("the row has a system prompt of its own; give none for the whole file")
	}
	return joinColumns(row, map[string]string{"system": system})
}

// joinColumns returns a JSON object, on one line, with more members after its own.
func joinColumns(row jsontext.Value, more any) ([]byte, error) {
	added, err := json.Marshal(more)
	if err != nil {
		return nil, err
	}
	row = slices.Clone(row)
	if err := row.Compact(); err != nil || len(row) == len("{}") {
		return added, err
	}
	return slices.Concat(bytes.TrimSuffix(row, []byte("}")), []byte(","), added[1:]), nil
}

// answerRows keeps the batch full, and writes the rows as their turns come.
func (g *Generator) answerRows(ctx context.Context, f FileRequest, total int, to io.Writer) (s FileSummary, _ error) {
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	start, rows := time.Now(), make(chan *fileRow, rowsAhead*g.limits.Sequences)
	var readErr error
	workers.Go(func() {
		defer close(rows)
		readErr = g.startRows(ctx, f, rows, &workers)
	})
	w := bufio.NewWriter(to)
	for row := range rows {
		<-row.done
		if row.err != nil {
			return s, cmp.Or(ctx.Err(), fmt.Errorf("%v: %w", row.place, row.err))
		}
		a := row.answer
		line, err := joinColumns(row.columns, generated{a.Text, a.Calls, len(a.Tokens), a.Ended})
		if err == nil {
			_, err = w.Write(append(line, '\n'))
		}
		if err != nil {
			return s, err
		}
		s.add(a, start)
		if f.Progress != nil {
			f.Progress(Progress{Done: s.Rows, Total: total})
		}
	}
	if readErr == nil && s.Rows == 0 {
		readErr = fmt.Errorf("%s has no prompts", f.Prompts)
	}
	return s, cmp.Or(readErr, w.Flush())
}

// startRows has each row answered as soon as the batch is about to have room for it, and sends it on at once.
func (g *Generator) startRows(ctx context.Context, f FileRequest, rows chan<- *fileRow, workers *sync.WaitGroup) error {
	waiting := min(g.limits.Sequences, cmp.Or(g.limits.Queue, g.limits.Sequences))
	places := make(chan struct{}, g.limits.Sequences+waiting)
	seed, number := splitmix.Scramble(uint64(cmp.Or(f.Seed, g.firstSeed))), uint64(0)
	for row, err := range g.readRows(ctx, f) {
		if err != nil {
			return err
		}
		number++
		seeds := []uint64{splitmix.After(seed, number)}
		places <- struct{}{} // Each row gives its place up once ctx has ended.
		workers.Go(func() {
			defer close(row.done)
			answers, err := g.generate(ctx, row.request, seeds, nil)
			<-places
			row.err = err
			if err == nil {
				row.answer = answers[0]
			}
		})
		select {
		case rows <- row:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (s *FileSummary) add(a Answer, start time.Time) {
	s.Rows++
	s.PromptTokens += a.PromptTokens
	s.Tokens += len(a.Tokens)
	s.Runtime = time.Since(start)
	if !a.Ended {
		s.CutShort++
	}
}
