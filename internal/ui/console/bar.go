package console

import (
	"io"
	"sync/atomic"

	"github.com/vbauerster/cupwriter"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
)

// A bar shows progress on a terminal's last line. What is written to it appears above.
type bar struct {
	screen *mpb.Progress
	meter  *mpb.Bar
	status atomic.Value // a string, which the goroutine that draws reads
}

// newBar returns nil if the terminal has hung up.
func newBar(terminal io.Writer, label string, total int64) *bar {
	canvas := cupwriter.New(terminal, false)
	if file, ok := terminal.(descriptor); ok {
		canvas.SetTermFd(int(file.Fd()))
	}
	b := &bar{screen: mpb.New(mpb.WithConsoleWriter(canvas), mpb.WithAutoRefresh(), mpb.WithWidth(40))}
	b.status.Store("")
	// A bar that is made with its total ends on reaching it, but lines still follow the last step.
	meter, err := b.screen.Add(0, mpb.BarStyle().Build(),
		mpb.PrependDecorators(decor.Name(label)),
		mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return b.status.Load().(string) })))
	if err != nil {
		return nil
	}
	b.meter = meter
	b.meter.SetTotal(total, false)
	return b
}

func (b *bar) set(done int64, status string) {
	b.status.Store(status)
	b.meter.SetCurrent(done)
}

func (b *bar) Write(line []byte) (int, error) { return b.screen.Write(line) }

// close erases the bar, and returns once every line has been shown.
func (b *bar) close() {
	b.meter.Abort(true)
	b.screen.Wait()
}
