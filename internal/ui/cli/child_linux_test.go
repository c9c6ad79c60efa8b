package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// endless is a run that only a signal ends or saves.
const endless = "shoal train tiny.yml --max-steps 1000000000 --save-strategy no"

var tinyRun = map[string]string{
	"tiny.yml": "{base_model: ., output_dir: out, datasets: [{path: rows.jsonl}], learning_rate: 1e-3, logging_steps: 1}",
	"config.json": `{"model_type": "llama", "vocab_size": 16, "hidden_size": 16, "intermediate_size": 32,
		"num_hidden_layers": 1, "num_attention_heads": 2}`,
	"rows.jsonl": strings.Repeat(`{"input_ids": [1, 2, 3, 4], "labels": [1, 2, 3, 4]}`+"\n", 4),
}

// A child is a process in a session of its own, and in a folder that holds tinyRun.
type child struct {
	*exec.Cmd
	t      *testing.T
	output transcript // both streams, unless a test redirects them
	ended  chan struct{}
}

type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (s *transcript) Write(text []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.Write(text)
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text.String()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newChild(t *testing.T, line ...string) *child {
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(s) { // as under nohup or in a script's background, which the child must not inherit
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	c := &child{Cmd: exec.CommandContext(ctx, line[0], line[1:]...), t: t, ended: make(chan struct{})}
	c.Dir, c.Stdout, c.Stderr, c.WaitDelay = t.TempDir(), &c.output, &c.output, 10*time.Second
	c.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	c.Env = append(os.Environ(), "XDG_CACHE_HOME="+c.Dir, "HF_HUB_OFFLINE=1", "CUDA_VISIBLE_DEVICES=", "TERM=xterm")
	for name, text := range tinyRun {
		check(t, os.WriteFile(filepath.Join(c.Dir, name), []byte(text), 0o666))
	}
	return c
}

func (c *child) start() *child {
	check(c.t, c.Start())
	go func() {
		_ = c.Wait() // wantEnd reads the status
		close(c.ended)
	}()
	c.t.Cleanup(func() { <-c.ended })
	return c
}

func (c *child) hasEnded() bool { return closesWithin(c.ended, 5*time.Millisecond) }

func (c *child) send(signals ...os.Signal) {
	for _, s := range signals {
		_ = c.Process.Signal(s) // it may have ended
	}
}

func (c *child) await(what string, happened func() bool) {
	c.t.Helper()
	for !happened() {
		if c.hasEnded() && !happened() {
			c.t.Fatalf("it ended with %v before %s:\n%s", c.ProcessState, what, &c.output)
		}
	}
}

func (c *child) awaitText(text string) {
	c.t.Helper()
	c.await(text, func() bool { return strings.Contains(c.output.String(), text) })
}

func (c *child) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(c.Dir, name)) // a missing file counts as empty
	return string(text)
}

// awaitSteps waits until the run has logged a few more steps.
func (c *child) awaitSteps() {
	c.t.Helper()
	logged := func() int { return strings.Count(c.read("out/metrics.jsonl"), "\n") }
	before := logged()
	c.await("more steps", func() bool { return logged() >= before+3 })
}

// wantEnd takes a text such as "exit status 1" or "signal: killed".
func (c *child) wantEnd(want string) {
	c.t.Helper()
	<-c.ended
	if got := c.ProcessState.String(); got != want {
		c.t.Errorf("it ended with %s, want %s:\n%s", got, want, &c.output)
	}
}

func (c *child) wantCheckpoint() {
	c.t.Helper()
	<-c.ended
	saved, err := filepath.Glob(filepath.Join(c.Dir, "out", "checkpoint-*", "checkpoint.json"))
	if len(saved) != 1 || c.read("out/model.safetensors") != "" {
		c.t.Errorf("got %q, %v, want one checkpoint and no model:\n%s", saved, err, &c.output)
	}
}

func (c *child) wantStopped() {
	c.t.Helper()
	c.wantEnd("exit status 130")
	c.wantCheckpoint()
}

// intoPipe redirects the child's stdout to a pipe that is full, and returns the end to read from.
func (c *child) intoPipe() *os.File {
	reader, writer, err := os.Pipe()
	check(c.t, err)
	c.t.Cleanup(func() { _, _ = reader.Close(), writer.Close() })
	size, err := unix.FcntlInt(writer.Fd(), unix.F_GETPIPE_SZ, 0)
	check(c.t, err)
	_, err = writer.Write(make([]byte, size))
	check(c.t, err)
	c.Stdout = writer
	return reader
}

// onTerminal gives the child a terminal, whose screen goes to c.output. Writing to the result types, and closing it
// hangs up.
func (c *child) onTerminal() *os.File {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	check(c.t, err)
	keyboard := os.NewFile(uintptr(fd), "/dev/ptmx")
	check(c.t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	check(c.t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 120}))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	check(c.t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(c.t, err)
	c.t.Cleanup(func() { _, _ = keyboard.Close(), terminal.Close() })
	c.Stdin, c.Stdout, c.Stderr, c.SysProcAttr.Setctty = terminal, terminal, terminal, true
	go func() { _, _ = io.Copy(&c.output, keyboard) }()
	return keyboard
}

// awaitScreen is awaitText for a terminal, which may show the text after the child has ended.
func (c *child) awaitScreen(text string) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(c.output.String(), text); {
		if time.Now().After(deadline) {
			c.t.Fatalf("the screen lacks %q:\n%s", text, &c.output)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func press(t *testing.T, keyboard io.Writer, keys string) {
	_, err := io.WriteString(keyboard, keys)
	check(t, err)
}
