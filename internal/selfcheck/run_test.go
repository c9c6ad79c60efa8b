package selfcheck

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/shoal/shoal/internal/base/tooltest"
)

// TestMain plays the check's child processes too.
func TestMain(m *testing.M) {
	serve := func(cases []Case, open func() (Device, error)) {
		if err := Serve(os.Stdin, os.Stdout, cases, open); err != nil {
			panic(err)
		}
	}
	switch os.Args[len(os.Args)-1] {
	case "child:describe":
		fmt.Println("the devices")
	case "child:fakes":
		serve(fakes(), func() (Device, error) { return Device{Count: 1}, nil })
	case "child:real":
		serve(Cases(), func() (Device, error) { return Open(tooltest.Device(), MostDevices) })
	case "child:unusable":
		serve(nil, func() (Device, error) { return Device{}, errors.New("no driver") })
	case "child:deaf":
		time.Sleep(time.Hour)
	case "child:broken":
		panic("a bad plugin")
	default:
		m.Run()
	}
}

func giving(name string, got float64) Case {
	return Case{Name: name, Run: func(t *Trial) error {
		t.near("the number", got, 1, 1e-3)
		return nil
	}}
}

func hang(*Trial) error {
	time.Sleep(time.Hour)
	return nil
}

// kill ends the process in a way that Go cannot report, as a plugin's abort may.
func kill(*Trial) error {
	for i := range 1000 {
		fmt.Fprintln(os.Stderr, "line", i)
	}
	self, err := os.FindProcess(os.Getpid())
	if err != nil {
		return err
	}
	return errors.Join(self.Kill(), hang(nil))
}

func reportProcess(t *Trial) error {
	t.warn(fmt.Sprint("process ", os.Getpid()))
	t.near("the number", 1, 1, 0)
	return os.WriteFile(filepath.Join(t.dir, "litter"), nil, 0o666)
}

func fakes() []Case {
	return []Case{
		{Name: "first", Run: reportProcess},
		giving("wrong", 1.5),
		giving("nan", math.NaN()),
		{Name: "error", Run: func(*Trial) error { return errors.New("out of memory") }},
		{Name: "panic", Run: func(*Trial) error { panic("a bug") }},
		{Name: "killed", Run: kill},
		{Name: "quit", Run: func(*Trial) error { os.Exit(0); return nil }},
		{Name: "idle", Run: func(*Trial) error { return nil }},
		{Name: "hang", Run: hang},
		{Name: "large", Needs: Needs{Devices: 2}},
		{Name: "noisy", Run: func(t *Trial) error {
			fmt.Print("no line break")
			return reportProcess(t)
		}},
		{Name: "sound", Run: reportProcess, Parts: []Case{giving("sound/part", 2)}},
		{Name: "group", Run: kill, Parts: []Case{{Name: "group/bad", Run: kill}, giving("group/good", 1)}},
		{Name: "slow", Run: kill, Parts: []Case{{Name: "slow/stuck", Run: hang}, giving("slow/late", 1)}},
		giving("last", 1.0005),
	}
}

func optionsFor(child string, limit time.Duration) Options {
	return Options{
		Serve: []string{os.Args[0], "child:" + child}, Describe: []string{os.Args[0], "child:describe"},
		Version: "the version", TimeLimit: limit,
	}
}

func mustChoose(t *testing.T, cases []Case, pattern string) []Case {
	t.Helper()
	chosen, err := Choose(cases, pattern)
	if err != nil {
		t.Fatal(err)
	}
	return chosen
}

func runFakes(t *testing.T, pattern string, limit time.Duration) (string, error) {
	t.Helper()
	var out strings.Builder
	err := Run(t.Context(), &out, mustChoose(t, fakes(), "^("+pattern+")$"), optionsFor("fakes", limit))
	return out.String(), err
}

func wantMatches(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("nothing matches %q in:\n%s", pattern, text)
		}
	}
}

// ownFolder points some variables at a new folder, which must be empty when the test ends.
func ownFolder(t *testing.T, variables ...string) {
	dir := t.TempDir()
	for _, variable := range variables {
		t.Setenv(variable, dir)
	}
	t.Cleanup(func() {
		if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
			t.Errorf("%v are left in %v (%v)", left, variables, err)
		}
	})
}

func TestAFailureOfAnyKindIsReportedAndTheRestGoOn(t *testing.T) {
	ownFolder(t, "TMPDIR", "TMP")
	for name, words := range map[string][]string{
		"wrong":  {`FAILED +5.0e-01 of 1e-03`, `the number is 1.5, want 1`},
		"nan":    {`FAILED +NaN of 1e-03`},
		"error":  {`out of memory`},
		"panic":  {`ended with exit status 2`, `panic: a bug`},
		"killed": {`the process ended with`, `line 0$`, `920 lines are left out`, `line 999$`},
		"quit":   {`ended with exit status 0`},
		"idle":   {`compared nothing`},
	} {
		out, err := runFakes(t, "first|"+name+"|last", time.Minute)
		wantMatches(t, out, words...)
		wantMatches(t, out, `^first +held`, `^`+name+` +FAILED`, `^last +held +5.0e-04 of 1e-03`, `^2 held, 1 failed, 0 skipped`)
		wantMatches(t, fmt.Sprint(err), "the check failed")
	}
}

func TestAHangIsEndedAndLocated(t *testing.T) {
	t.Parallel()
	out, err := runFakes(t, "hang|last", 4*time.Second)
	wantMatches(t, out, `^hang +FAILED`, `time limit of 4s`, `selfcheck\.hang`, `^last +held`)
	wantMatches(t, fmt.Sprint(err), "the check failed")
}

func TestPartsShareOneTimeLimit(t *testing.T) {
	t.Parallel()
	out, _ := runFakes(t, "slow|last", 4*time.Second)
	wantMatches(t, out, `^slow/stuck +FAILED`, `^slow/late +skipped`, `^last +held`)
}

func TestAChildThatIgnoresItsInputIsKilled(t *testing.T) {
	t.Parallel()
	c, err := startChild([]string{os.Args[0], "child:deaf"})
	if err != nil {
		t.Fatal(err)
	}
	c.stop()
	if !c.awaitEnd() {
		t.Error("it still runs")
	}
}

func TestPartsRunOnlyAfterAFailure(t *testing.T) {
	out, _ := runFakes(t, "sound|group", time.Minute)
	wantMatches(t, out, `^sound +held.*\ngroup +FAILED.*\ngroup/bad +FAILED.*\ngroup/good +held`)
}

func TestOneChildServesUntilAnError(t *testing.T) {
	for pattern, want := range map[string]int{"first|wrong|sound": 1, "first|error|sound": 2} {
		out, _ := runFakes(t, pattern, time.Minute)
		processes := map[string]bool{}
		for _, process := range regexp.MustCompile(`process \d+`).FindAllString(out, -1) {
			processes[process] = true
		}
		if len(processes) != want {
			t.Errorf("want %d processes:\n%s", want, out)
		}
	}
}

func TestSkipsAndWarningsAreNoFailures(t *testing.T) {
	out, err := runFakes(t, "large|noisy", time.Minute)
	if err != nil {
		t.Error(err)
	}
	wantMatches(t, out, `\Athe version\nthe devices\n`, `^large +skipped +it takes 2 devices, and the machine has 1$`,
		`^Warnings:\n  noisy:\n    process \d+\n    no line break$`, `^1 held, 0 failed, 1 skipped`)

	_, err = runFakes(t, "large", time.Minute)
	wantMatches(t, fmt.Sprint(err), "nothing was checked")
}

func TestADeviceThatDoesNotOpenIsOneError(t *testing.T) {
	for child, want := range map[string]string{"unusable": `\Ano driver\z`, "broken": `opening the device(?s:.*)a bad plugin`} {
		var out strings.Builder
		err := Run(t.Context(), &out, fakes(), optionsFor(child, time.Minute))
		wantMatches(t, fmt.Sprint(err), want)
		wantMatches(t, out.String(), `\A\z`)
	}
}

// A watcher calls seen when it is given a word.
type watcher struct {
	word string
	seen func()
}

func (w watcher) Write(text []byte) (int, error) {
	if strings.Contains(string(text), w.word) {
		w.seen()
	}
	return len(text), nil
}

func TestCancellingEndsTheReportAndCleansUp(t *testing.T) {
	ownFolder(t, "TMPDIR", "TMP")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var out strings.Builder
	both := io.MultiWriter(&out, watcher{"hang", cancel})
	err := Run(ctx, both, mustChoose(t, fakes(), "first|hang|last"), optionsFor("fakes", time.Hour))
	if !errors.Is(err, context.Canceled) || strings.Contains(out.String(), "last") {
		t.Errorf("got %v after:\n%s", err, &out)
	}
	wantMatches(t, out.String(), `^hang +stopped$`, `^1 held, 0 failed`)
}
