// Package python runs the reward functions and data transforms that users write for TRL and axolotl, in a child python3.
package python

import (
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

//go:embed child.py
var script string

// bootstrap reads the script from standard input. It first takes the current folder off the path, so that a user's random.py
// cannot stand in for what the script imports.
const bootstrap = `import sys
sys.version_info >= (3, 9) or sys.exit("shoal needs Python 3.9 or later")
sys.path[:] = filter(None, sys.path)
exec(compile(sys.stdin.buffer.read(int(sys.argv[1])), "<shoal>", "exec"))`

const (
	maxReplyBytes = 1 << 30
	startTime     = time.Minute
	exitTime      = 2 * time.Second        // for a module's atexit functions
	stackTime     = 200 * time.Millisecond // for a function that hangs to say where
)

// lenient carries any text that either side may hold, such as half of a surrogate pair.
var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// Options say how a child runs.
type Options struct {
	Folders []string      // searched for modules, after the current folder and those that are installed
	Timeout time.Duration // of a batch of rows
	Stderr  io.Writer     // gets all that the child prints; by default os.Stderr
}

// An Error is the failure of a user's function.
type Error struct {
	Message   string `json:"message"`
	Traceback string `json:"traceback"`
	Row       *int   `json:"row"` // the index in the batch, if it is known
	TimedOut  bool   `json:"-"`
}

func (e *Error) Error() string { return strings.TrimRight(e.Message+"\n"+e.Traceback, "\n") }

// A Process is a child, which ends when shoal does. It takes one call at a time.
type Process struct {
	cmd      *exec.Cmd
	timeout  time.Duration
	requests *os.File
	lines    chan string   // what it writes
	exited   chan struct{} // closed once cmd has been waited for
	kill     func()        // ends it, and all that it has started
}

// Start starts a child. The caller closes it.
func Start(ctx context.Context, o Options) (*Process, error) {
	program, err := exec.LookPath("python3")
	if runtime.GOOS == "windows" { // whose environments have no python3, and whose own may only open the store
		if other, otherErr := exec.LookPath("python"); otherErr == nil {
			program, err = other, nil
		}
	}
	if err != nil {
		return nil, errors.New("python3 is not on the PATH; install Python 3.9 or later, or activate the environment that has it")
	}
	cmd := exec.Command(program, append([]string{"-u", "-c", bootstrap, strconv.Itoa(len(script))}, o.Folders...)...)
	cmd.Env = append([]string{"PYTHONHASHSEED=0"}, os.Environ()...) // the order of a set is then the same in every run
	cmd.Stderr, cmd.WaitDelay = cmp.Or(o.Stderr, io.Writer(os.Stderr)), stackTime
	p := &Process{cmd: cmd, timeout: o.Timeout, lines: make(chan string), exited: make(chan struct{})}
	if err := p.launch(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", program, err)
	}
	line, err := p.exchange(ctx, []byte(script), startTime)
	for err == nil && line != "ready" {
		if line != "" { // from a wrapper, or from sitecustomize
			_, _ = fmt.Fprintln(cmd.Stderr, line)
		}
		line, err = p.exchange(ctx, nil, startTime)
	}
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", program, err)
	}
	return p, nil
}

// launch makes its own pipes, since those of exec close under a reader when the child ends.
func (p *Process) launch() error {
	stdin, requests, err := os.Pipe()
	if err != nil {
		return err
	}
	replies, stdout, err := os.Pipe()
	if err != nil {
		return errors.Join(err, stdin.Close(), requests.Close())
	}
	p.cmd.Stdin, p.cmd.Stdout, p.requests = stdin, stdout, requests
	tie, err := startTied(p.cmd)
	_, _ = stdin.Close(), stdout.Close() // the child has its own
	if err != nil {
		return errors.Join(err, requests.Close(), replies.Close())
	}
	killed := make(chan struct{})
	p.kill = sync.OnceFunc(func() {
		close(killed)
		_, _ = tie.Close(), p.cmd.Process.Kill() // it may have ended
		<-p.exited
		_, _ = requests.Close(), replies.Close()
	})
	go p.read(replies, killed)
	go func() {
		_ = p.cmd.Wait() // ProcessState tells
		close(p.exited)
	}()
	return nil
}

func (p *Process) read(replies io.Reader, killed <-chan struct{}) {
	defer close(p.lines)
	lines := bufio.NewScanner(replies)
	lines.Buffer(nil, maxReplyBytes)
	for lines.Scan() {
		select {
		case p.lines <- lines.Text():
		case <-killed:
			return
		}
	}
}

// call runs a method of the script's Session, and decodes its result.
func (p *Process) call(ctx context.Context, timeout time.Duration, method string, arguments map[string]any, result any) error {
	request, err := json.Marshal(map[string]any{"do": method, "with": arguments}, lenient, json.Deterministic(true))
	if err != nil {
		return err
	}
	line, err := p.exchange(ctx, append(request, '\n'), timeout)
	if err != nil {
		return err
	}
	reply := struct {
		Result any    `json:"result"`
		Error  *Error `json:"error"`
	}{Result: result}
	if err := json.Unmarshal([]byte(line), &reply, lenient); err != nil {
		p.kill()
		return fmt.Errorf("the reply of python3 cannot be read: %w", err)
	}
	if reply.Error != nil {
		return reply.Error
	}
	return nil
}

// exchange sends a request, and returns the next line. After an error, the child has ended.
func (p *Process) exchange(ctx context.Context, request []byte, timeout time.Duration) (string, error) {
	go func() { _, _ = p.requests.Write(request) }() // if this fails, no reply comes
	select {
	case line, open := <-p.lines:
		if open {
			return line, nil
		}
	case <-p.exited:
	case <-ctx.Done():
		p.kill()
		return "", ctx.Err()
	case <-time.After(timeout):
		stack := p.stack()
		p.kill()
		return "", &Error{Message: TooSlow(timeout), Traceback: stack, TimedOut: true}
	}
	p.Close()
	return "", &Error{Message: fmt.Sprintf("python3 ended with %v", p.cmd.ProcessState)}
}

// TooSlow words the failure of a function that has passed its time limit.
func TooSlow(limit time.Duration) string {
	return fmt.Sprintf("it did not return in %v; make it faster, or raise reward_timeout", limit)
}

// stack returns the frames of the user's that are running, the innermost first, if the system can ask for them.
func (p *Process) stack() string {
	if p.cmd.Process.Signal(syscall.SIGQUIT) != nil {
		return ""
	}
	var frames strings.Builder
	for late := time.After(stackTime); ; {
		select {
		case line, open := <-p.lines:
			if !open || strings.Contains(line, `"<shoal>"`) {
				return frames.String()
			}
			if strings.HasPrefix(line, "  File ") {
				frames.WriteString(line + "\n")
			}
		case <-late:
			return frames.String()
		}
	}
}

// Ended reports whether the child is gone, as it is after a crash, a time limit or a cancelled call.
func (p *Process) Ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Close ends the child, and any process that it has left behind.
func (p *Process) Close() {
	_ = p.requests.Close() // perhaps not for the first time
	select {
	case <-p.exited:
	case <-time.After(exitTime):
	}
	p.kill()
}
