package cli

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
)

func TestAReaderThatIsFarBehindLosesLinesAndIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		o := &outlet{ctx: t.Context(), to: writer, ofRun: true}
		line := strings.Repeat("x", 1023) + "\n"
		for range 3 * maxBacklog / len(line) {
			if _, err := io.WriteString(o, line); err != nil {
				t.Fatal(err)
			}
		}
		go func() {
			_ = o.flush()
			_, _ = io.WriteString(o, "the end\n")
			_ = writer.CloseWithError(o.flush())
		}()
		got, err := io.ReadAll(reader)
		if want := strings.Repeat(line, 1+maxBacklog/len(line)) + gapNote + "the end\n"; err != nil || string(got) != want {
			t.Errorf("got %d bytes and %v, want %d, with a note at the gap", len(got), err, len(want))
		}
	})
}

func TestASignalFailsAWriteThatNobodyReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		defer func() { _ = reader.Close() }()
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			synctest.Wait()
			cancel()
		}()
		if _, err := io.WriteString(&outlet{ctx: ctx, to: writer}, "a result"); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want the result to count as interrupted", err)
		}
	})
}

func TestAFailedWriteIsReportedUnlessTheReaderLeft(t *testing.T) {
	for failure, want := range map[error]struct {
		status  int
		message string
	}{
		syscall.EPIPE:                  {exitReaderLeft, ""},
		errors.New("the disk is full"): {exitError, "error: the disk is full\n"},
	} {
		reader, writer := io.Pipe()
		_ = reader.CloseWithError(failure)
		_, err := io.WriteString(&outlet{ctx: t.Context(), to: writer}, "a result")
		var stderr bytes.Buffer
		if status := report(t.Context(), &stderr, err); status != want.status || stderr.String() != want.message {
			t.Errorf("%v: got status %d and %q, want %+v", failure, status, &stderr, want)
		}
	}
}
