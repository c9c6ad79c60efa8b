package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	// runPatience is how long a run waits for a write, before it leaves its reader behind.
	runPatience = 250 * time.Millisecond
	// signalPatience is how long a command that got a signal still waits for its reader.
	signalPatience = time.Second
	// maxBacklog is how many bytes are kept for a reader that is behind.
	maxBacklog = 4 << 20

	gapNote = "note: some lines are missing here, because nothing was reading them\n"
)

var errReaderLeft = errors.New("the output's reader has left")

// An outlet is stdout or stderr. A write to a full pipe or a frozen terminal cannot be interrupted, so a goroutine
// does the writing, and the command is free to stop waiting for it.
type outlet struct {
	ctx context.Context // cancelled by a signal
	to  io.Writer
	// ofRun marks the output of training or serving, whose results go elsewhere. It goes on whatever becomes of its reader.
	ofRun bool

	mu      sync.Mutex
	backlog []byte
	gap     bool          // the backlog ends with gapNote
	written chan struct{} // closed once the backlog is out; nil while nothing is being written
	err     error         // of the latest write
}

// Fd lets the console find out whether the outlet is a terminal.
func (o *outlet) Fd() uintptr {
	file, _ := o.to.(*os.File)
	return file.Fd() // that of a nil file is invalid
}

// isFile reports whether the outlet writes to the file at path.
func (o *outlet) isFile(path string) bool {
	file, _ := o.to.(*os.File)
	own, errOwn := file.Stat() // that of a nil file fails
	other, errOther := os.Stat(path)
	return errOwn == nil && errOther == nil && os.SameFile(own, other)
}

func (o *outlet) Write(text []byte) (int, error) {
	written, behind := o.add(text)
	switch {
	case !o.ofRun:
		if err := o.flush(); err != nil {
			return 0, err
		}
	case !behind: // waiting keeps the lines of stdout and stderr in order
		closesWithin(written, runPatience)
	}
	return len(text), nil
}

// add puts text in the backlog if there is room, and reports whether earlier text is still on its way.
func (o *outlet) add(text []byte) (written <-chan struct{}, behind bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case len(o.backlog) < maxBacklog:
		o.backlog = append(o.backlog, text...)
	case !o.gap:
		o.backlog = append(o.backlog, gapNote...)
		o.gap = true
	}
	behind = o.written != nil
	if !behind {
		o.written = make(chan struct{})
		go o.drain()
	}
	return o.written, behind
}

func (o *outlet) drain() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.backlog) > 0 {
		text := o.backlog
		o.backlog, o.gap = nil, false
		o.mu.Unlock()
		_, err := o.to.Write(text)
		o.mu.Lock()
		o.err = err
	}
	close(o.written)
	o.written = nil
}

// flush waits until the reader has all that was written, but after a signal only for signalPatience.
func (o *outlet) flush() error {
	written, _ := o.state()
	if written != nil {
		select {
		case <-written:
		case <-o.ctx.Done():
		}
		if !closesWithin(written, signalPatience) {
			return o.ctx.Err()
		}
	}
	_, err := o.state()
	if errors.Is(err, syscall.EPIPE) {
		return errReaderLeft
	}
	return err
}

func (o *outlet) state() (written <-chan struct{}, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.written, o.err
}

func closesWithin(c <-chan struct{}, limit time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}
