package selfcheck

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/shoal/shoal/internal/backend/xla"
)

// Options says how to run a check.
type Options struct {
	// Serve is a command that calls Serve, with at least the cases that are run.
	Serve []string
	// Version and the output of the command Describe head the report. This process must open no device itself, since
	// that would take the memory that the child needs.
	Version  string
	Describe []string
	// TimeLimit applies to each case, and to opening the device.
	TimeLimit time.Duration
}

// Run runs the cases, and writes the report as it goes. It returns an error if a case failed or none held. If ctx is
// cancelled, it still ends the report.
func Run(ctx context.Context, out io.Writer, cases []Case, options Options) (err error) {
	dir, err := os.MkdirTemp("", "shoal-check-")
	if err != nil {
		return fmt.Errorf("the check needs a temporary folder: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	s := &supervisor{Options: options, dir: dir, report: newReport(out, cases)}
	defer s.stopChild()

	description := s.describe(ctx)
	device, err := s.startChild(ctx)
	if err != nil {
		if output := s.stopChild(); len(output) > 0 {
			err = fmt.Errorf("%w\nthe process printed:\n%s", err, strings.Join(output, "\n"))
		}
		return cmp.Or(ctx.Err(), err)
	}
	s.report.begin(options.Version, description, device)
	err = s.runAll(ctx, cases)
	verdict := s.report.end()
	return cmp.Or(err, verdict)
}

// A supervisor keeps a child at work.
type supervisor struct {
	Options
	dir    string
	report *report
	child  *child // nil until one is needed
}

// describe returns what the command Describe prints. A failure is only noted there, since the cases may still tell why.
func (s *supervisor) describe(ctx context.Context) []string {
	c, err := startChild(s.Describe)
	if err != nil {
		return []string{err.Error()}
	}
	err = c.receive(ctx, s.TimeLimit, nil)
	c.stop()
	if errors.Is(err, errEnded) && c.state.Success() {
		return c.transcript.take()
	}
	return append(c.transcript.take(), fmt.Sprint("the devices could not be listed: ", err))
}

func (s *supervisor) startChild(ctx context.Context) (hello greeting, err error) {
	// A cache of its own has every program compiled, and keeps them out of the user's.
	s.child, err = startChild(s.Serve, xla.CacheVariable+"="+filepath.Join(s.dir, "programs"))
	if err != nil {
		return hello, err
	}
	if err := s.child.receive(ctx, s.TimeLimit, &hello); err != nil {
		return hello, fmt.Errorf("opening the device: %w", err)
	}
	if hello.Error != "" {
		return hello, errors.New(hello.Error)
	}
	return hello, nil
}

// stopChild returns what the child last printed.
func (s *supervisor) stopChild() []string {
	c := s.child
	s.child = nil
	if c == nil {
		return nil
	}
	c.stop()
	return c.transcript.take()
}

// runAll stops early only if it is cancelled, or if the report cannot be written.
func (s *supervisor) runAll(ctx context.Context, cases []Case) error {
	for _, c := range cases {
		failed, err := s.runRow(ctx, c)
		if err == nil && failed {
			err = s.runParts(ctx, c.Parts)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// runParts starts no part after the time limit, or a device that always hangs would take hours.
func (s *supervisor) runParts(ctx context.Context, parts []Case) error {
	deadline := time.Now().Add(s.TimeLimit)
	for _, part := range parts {
		if time.Now().After(deadline) {
			s.report.startRow(part.Name)
			s.report.finishRow(Result{Skipped: "the parts before it used up the time limit"}, nil)
		} else if _, err := s.runRow(ctx, part); err != nil {
			return err
		}
	}
	return nil
}

func (s *supervisor) runRow(ctx context.Context, c Case) (failed bool, _ error) {
	s.report.startRow(c.Name)
	result, err := s.ask(ctx, c)
	if err != nil {
		result = Result{Error: err.Error()}
	}
	var output []string
	if result.Error != "" { // after some errors, such as a bad address, CUDA fails every later call of the process
		output = s.stopChild()
	} else {
		output = s.child.transcript.take()
	}
	if err := ctx.Err(); err != nil {
		s.report.abandonRow()
		return false, err
	}
	s.report.finishRow(result, output)
	return result.Failed(), s.report.err
}

func (s *supervisor) ask(ctx context.Context, c Case) (result Result, _ error) {
	dir, err := os.MkdirTemp(s.dir, "case-")
	if err != nil {
		return Result{}, err
	}
	if s.child == nil {
		if _, err := s.startChild(ctx); err != nil {
			return Result{}, err
		}
	}
	// If the child has ended, receive says how.
	_ = json.MarshalEncode(jsontext.NewEncoder(s.child.input, anyBytes), request{Case: c.Name, Dir: dir})
	err = s.child.receive(ctx, s.TimeLimit, &result)
	return result, err
}
