package selfcheck

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"runtime/pprof"
	"sync/atomic"
)

// replyMark goes before each reply, which is JSON up to the end of the line. It tells them from what a plugin prints.
const replyMark = "\x1eshoal-check "

// anyBytes lets a path or a plugin's message be encoded even if it is not UTF-8.
var anyBytes = jsontext.AllowInvalidUTF8(true)

// A request asks the child for one case.
type request struct {
	Case string
	Dir  string
}

// A greeting is the child's first reply. Each later one is a Result.
type greeting struct {
	Device string
	Count  int
	Error  string
}

// Serve is the child process of Run: it opens the device, and then runs the cases that it is asked for. It returns as soon
// as its input ends, even during a case, so that it never outlives its parent. Then it prints where the work had got to.
func Serve(in io.Reader, out io.Writer, cases []Case, open func() (Device, error)) error {
	s := &server{out: out, cases: cases}
	s.busy.Store(true)
	requests := make(chan request, 1)
	ended := make(chan error, 2)
	go func() { ended <- s.work(open, requests) }()
	go func() { ended <- readRequests(in, requests) }()
	err := <-ended
	if err == nil && s.busy.Load() {
		return pprof.Lookup("goroutine").WriteTo(out, 1)
	}
	return err
}

func readRequests(in io.Reader, requests chan<- request) error {
	decoder := jsontext.NewDecoder(in)
	for {
		var r request
		err := json.UnmarshalDecode(decoder, &r)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		requests <- r
	}
}

type server struct {
	out   io.Writer
	cases []Case
	busy  atomic.Bool // a reply is owed
}

// work does not recover from a panic: the parent reports it, as it does any other crash.
func (s *server) work(open func() (Device, error), requests <-chan request) error {
	d, err := open()
	if err != nil {
		return s.reply(greeting{Error: err.Error()})
	}
	err = s.reply(greeting{Device: d.String(), Count: d.Count})
	for err == nil {
		r := <-requests
		s.busy.Store(true)
		found := choose(s.cases, func(name string) bool { return name == r.Case })
		if len(found) != 1 {
			return fmt.Errorf("%d cases are named %q", len(found), r.Case)
		}
		// Ctrl-C is for the parent to act on.
		err = s.reply(found[0].Try(context.Background(), d, r.Dir))
	}
	return err
}

func (s *server) reply(message any) error {
	text, err := json.Marshal(message, anyBytes)
	if err != nil {
		return err
	}
	s.busy.Store(false)
	_, err = fmt.Fprintf(s.out, "%s%s\n", replyMark, text)
	return err
}
