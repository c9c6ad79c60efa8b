package cli

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoal/shoal/internal/cluster/mpitest"
)

const ctrlC, ctrlS = "\x03", "\x13"

func newRun(t *testing.T, flags ...string) *child {
	return newChild(t, append(strings.Fields(endless), flags...)...)
}

// startSaver returns a saveSlowly that is ready for signals, and the means to end its save.
func startSaver(t *testing.T, verb string) (*child, io.Closer) {
	c := newChild(t, "slow-saver", verb)
	save, err := c.StdinPipe()
	check(t, err)
	c.start().awaitText("ready")
	return c, save
}

func TestEverySignalThatWouldEndAProcessStopsIt(t *testing.T) {
	others := []syscall.Signal{
		syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGPROF, 32, 33, 34, // which Go cannot catch
		syscall.SIGCHLD, syscall.SIGCONT, syscall.SIGURG, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU,
		syscall.SIGUSR1, syscall.SIGPIPE, syscall.SIGXFSZ,
	}
	for s := syscall.Signal(1); s <= 64; s++ {
		if slices.Contains(others, s) || s > 36 && s < 64 {
			continue
		}
		c, save := startSaver(t, trainVerb)
		c.send(s)
		c.awaitText(fmt.Sprintln("saving after", s))
		check(t, save.Close())
		c.wantEnd("exit status 130")
	}
}

func TestASignalSavesTheRun(t *testing.T) {
	for s, ranks := range map[syscall.Signal]string{
		syscall.SIGHUP: "1", syscall.SIGTERM: "2", syscall.SIGQUIT: "1", syscall.SIGUSR2: "1", syscall.SIGXCPU: "3",
	} {
		t.Run(s.String(), func(t *testing.T) {
			c := newRun(t, "--ranks", ranks).start()
			c.awaitSteps()
			c.send(s)
			c.wantStopped()
			c.awaitText(fmt.Sprintf("note: received signal %d (%[1]v)\nerror: stopped after step", s))
		})
	}
}

func TestRepeatedSignalsDoNotCutASaveShort(t *testing.T) {
	t.Parallel()
	c, save := startSaver(t, trainVerb)
	c.send(syscall.SIGHUP)
	for end := time.Now().Add(2 * echoTime); time.Now().Before(end) && !c.hasEnded(); {
		c.send(syscall.SIGHUP, syscall.SIGTERM, syscall.SIGXCPU)
	}
	c.send(syscall.SIGINT) // the first
	time.Sleep(2 * echoTime)
	c.send(syscall.SIGTERM, syscall.SIGHUP)
	check(t, save.Close())
	c.wantEnd("exit status 130")
}

func TestCtrlCThroughAWrapperCountsOnce(t *testing.T) {
	c, save := startSaver(t, trainVerb)
	pressed := time.Now()
	c.send(syscall.SIGINT)
	c.awaitText("saving")
	c.send(syscall.SIGINT)
	check(t, save.Close())
	<-c.ended
	if time.Since(pressed) < echoTime { // or else this machine was too slow for the second to count as an echo
		c.wantEnd("exit status 130")
	}
}

func TestASecondKeyPressEndsAtOnce(t *testing.T) {
	for key, want := range map[syscall.Signal]string{syscall.SIGINT: "signal: interrupt", syscall.SIGQUIT: "exit status 2"} {
		c, _ := startSaver(t, trainVerb)
		for !c.hasEnded() {
			c.send(key)
			closesWithin(c.ended, echoTime/4)
		}
		c.wantEnd(want)
	}
}

func TestAHangUpIsIgnoredUnderNohup(t *testing.T) {
	c := newChild(t, strings.Fields("nohup "+endless)...).start()
	c.awaitSteps()
	c.send(syscall.SIGHUP)
	c.awaitSteps()
	c.send(syscall.SIGTERM)
	c.wantStopped()
	c.awaitText("signal 15")
}

func TestSignalsDuringTheFinalSaveLetItFinish(t *testing.T) {
	c := newChild(t, "shoal", "train", "tiny.yml", "--max-steps", "1").start()
	c.awaitText("checkpoint-1")
	for !c.hasEnded() {
		c.send(syscall.SIGTERM, syscall.SIGHUP)
	}
	c.wantEnd("exit status 0")
	if c.read("out/model.safetensors") == "" {
		t.Errorf("there is no model:\n%s", &c.output)
	}
}

func TestARunOutlivesItsReader(t *testing.T) {
	for _, leaves := range []bool{true, false} {
		t.Run(fmt.Sprint("leaves=", leaves), func(t *testing.T) {
			t.Parallel()
			c := newRun(t)
			reader := c.intoPipe()
			c.Stderr = c.Stdout
			if leaves {
				check(t, reader.Close())
			}
			c.start().awaitSteps()
			c.send(syscall.SIGINT)
			c.wantStopped()
		})
	}
}

func TestALateReaderGetsTheWholeLog(t *testing.T) {
	c := newChild(t, "shoal", "train", "tiny.yml", "--max-steps", "3")
	reader := c.intoPipe()
	c.start().await("the model", func() bool { return c.read("out/model.safetensors") != "" })
	go func() { _, _ = io.Copy(&c.output, reader) }()
	c.wantEnd("exit status 0")
	for _, line := range []string{"step 1/3", "step 2/3", "step 3/3", "The model is in out"} {
		c.awaitScreen(line)
	}
}

func TestARunOnATerminalIsSaved(t *testing.T) {
	for name, end := range map[string]func(*child, *os.File){
		"hang-up": func(c *child, keyboard *os.File) {
			check(c.t, keyboard.Close())
			c.send(syscall.SIGHUP) // the shell's
		},
		"Ctrl-C": func(c *child, keyboard *os.File) {
			press(c.t, keyboard, ctrlC)
			c.awaitScreen("press Ctrl-C again")
			c.awaitScreen("error: stopped after step")
		},
		"frozen": func(c *child, keyboard *os.File) {
			press(c.t, keyboard, ctrlS)
			time.Sleep(2 * runPatience)
			c.awaitSteps()
			c.send(syscall.SIGTERM)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newRun(t)
			keyboard := c.onTerminal()
			c.start().awaitScreen("training [")
			c.awaitSteps()
			end(c, keyboard)
			c.wantStopped()
		})
	}
}

func TestOtherVerbsEndWithTheirReader(t *testing.T) {
	c := newChild(t, "shoal", "plan", "tiny.yml")
	check(t, c.intoPipe().Close())
	c.start().wantEnd("signal: broken pipe")
	if strings.Contains(c.output.String(), "error") {
		t.Errorf("it was not quiet:\n%s", &c.output)
	}
}

func TestASecondSignalEndsAnotherVerb(t *testing.T) {
	c, _ := startSaver(t, "export")
	for !c.hasEnded() {
		c.send(syscall.SIGTERM)
	}
	c.wantEnd("signal: terminated")
}

func TestASignalSavesARunUnderMPI(t *testing.T) {
	for m, forwarded := range map[mpitest.MPI]os.Signal{mpitest.MPICH: syscall.SIGTERM, mpitest.OpenMPI: syscall.SIGUSR2} {
		start := func(t *testing.T) *child {
			c := newChild(t, m.Command(t, 2, "sh", "-c", "echo $$ > pid$PMI_RANK$OMPI_COMM_WORLD_RANK; exec "+endless)...)
			c.Cancel = func() error { return c.Process.Signal(syscall.SIGTERM) } // mpirun then ends its ranks
			c.start().awaitSteps()
			return c
		}
		t.Run(string(m)+"/launcher", func(t *testing.T) {
			c := start(t)
			c.send(forwarded)
			c.wantCheckpoint() // the exit status is the launcher's own
			c.awaitText("error: stopped after step")
		})
		t.Run(string(m)+"/one rank", func(t *testing.T) {
			c := start(t)
			pid, err := strconv.Atoi(strings.TrimSpace(c.read("pid1")))
			check(t, err)
			check(t, syscall.Kill(pid, syscall.SIGHUP))
			c.wantCheckpoint()
			if c.ProcessState.Success() || strings.Count(c.output.String(), "error: stopped after step") != 1 {
				t.Errorf("got %v, want a failure with one message:\n%s", c.ProcessState, &c.output)
			}
		})
	}
}
