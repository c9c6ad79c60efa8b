package selfcheck

import (
	"bufio"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"
)

// grace is how long a child gets to end, first when asked and then when killed. One that is stuck in a driver may do neither.
const grace = 3 * time.Second

// A child is a process that says what it has to in replies, and anything else into a transcript.
type child struct {
	process    *os.Process
	input      io.WriteCloser
	transcript transcript
	// replies has room for the one reply that can be owed, so that reading never waits. It is closed once the process has
	// ended and all its output is read.
	replies chan string
	state   *os.ProcessState // valid from then on
}

func startChild(command []string, variables ...string) (*child, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(), variables...)
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	// One pipe keeps the order, so what a case printed is read before its reply.
	output, sink := io.Pipe()
	cmd.Stdout, cmd.Stderr = sink, sink
	cmd.WaitDelay = time.Second // a compiler that the plugin started may still hold the pipe
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child{process: cmd.Process, input: input, replies: make(chan string, 1)}
	go c.read(output)
	go func() {
		_ = cmd.Wait() // the state says more
		c.state = cmd.ProcessState
		_ = sink.Close() // it never fails
	}()
	return c, nil
}

func (c *child) read(output io.Reader) {
	defer close(c.replies)
	for reader := bufio.NewReader(output); ; {
		line, err := reader.ReadString('\n')
		printed, reply, isReply := strings.Cut(line, replyMark)
		c.transcript.add(printed)
		if isReply {
			c.replies <- reply
		}
		if err != nil {
			return
		}
	}
}

// errEnded is wrapped by the error for a child that ended without a reply.
var errEnded = errors.New("the process ended")

// receive waits for a reply. After an error, the caller stops the child.
func (c *child) receive(ctx context.Context, limit time.Duration, reply any) error {
	select {
	case text, open := <-c.replies:
		if !open {
			return fmt.Errorf("%w with %v", errEnded, c.state)
		}
		return json.Unmarshal([]byte(text), reply)
	case <-time.After(limit):
		return fmt.Errorf("the process was stopped at the time limit of %v", limit)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// stop ends the process, so that the next can have the devices' memory.
func (c *child) stop() {
	_ = c.input.Close() // it is closed already if the process has ended
	if !c.awaitEnd() {
		_ = c.process.Kill() // it may have just ended
		c.awaitEnd()
	}
}

func (c *child) awaitEnd() (ended bool) {
	for deadline := time.After(grace); ; {
		select {
		case _, open := <-c.replies:
			if !open {
				return true
			}
		case <-deadline:
			return false
		}
	}
}
