//go:build linux

package comm

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoal/shoal/internal/cluster/mpitest"
)

// workload is what two ranks swap in each round.
type workload struct {
	lengths []int
	// skew makes rank 1 post late, and rank 0 wait late. The figure is then the processor time of rank 0's process,
	// which is what the transport takes from a rank that computes.
	skew time.Duration
}

func workloads() map[string]workload {
	return map[string]workload{
		"8B":          {lengths: []int{8}},
		"8MiB":        {lengths: []int{8 << 20}},
		"8192x1KiB":   {lengths: slices.Repeat([]int{1 << 10}, 8192)},
		"8MiB-skewed": {lengths: []int{8 << 20}, skew: 50 * time.Millisecond},
	}
}

// measure returns the time that a round takes.
func (w workload) measure(r *Rank, rounds int) (time.Duration, error) {
	_, source := filled(w.lengths, 1)
	_, target := strided(w.lengths)
	sends, receives := []Message{{1 - r.ID(), source}}, []Message{{1 - r.ID(), target}}
	var start time.Duration
	for round := range 1 + rounds {
		if round == 1 { // the first touches the memory and opens the connections
			start = w.clock()
		}
		time.Sleep(w.skew * time.Duration(r.ID()))
		e := r.Post(sends, receives)
		time.Sleep(w.skew * time.Duration(1-r.ID()))
		if err := e.Wait(); err != nil {
			return 0, err
		}
	}
	return (w.clock() - start) / time.Duration(rounds), nil
}

func (w workload) clock() time.Duration {
	if w.skew == 0 {
		return time.Duration(time.Now().UnixNano())
	}
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // cannot fail with these arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func measureAsRank(r *Rank, arguments []string) error {
	rounds, err := strconv.Atoi(arguments[1])
	if err != nil {
		return err
	}
	took, err := workloads()[arguments[0]].measure(r, rounds)
	if r.ID() == 0 {
		fmt.Println("round:", took)
	}
	return err
}

// BenchmarkSwap times two ranks that each send a message to the other. MB/s counts one direction.
// Starting MPI is not timed but does take time, so give the number of rounds: -benchtime 100x.
func BenchmarkSwap(b *testing.B) {
	for _, name := range []string{"8B", "8MiB", "8192x1KiB", "8MiB-skewed"} {
		w := workloads()[name]
		bench := func(transport string, measure func(*testing.B) (time.Duration, error)) {
			b.Run(name+"/"+transport, func(b *testing.B) {
				took, err := measure(b)
				if err != nil {
					b.Fatal(err)
				}
				b.ReportMetric(float64(took), "ns/op")
				if w.skew == 0 {
					b.ReportMetric(float64(len(w.lengths)*w.lengths[0])/1e6/took.Seconds(), "MB/s")
				}
			})
		}
		bench("in-process", func(b *testing.B) (time.Duration, error) {
			var took [2]time.Duration
			err := launch(b.Context(), 2, func(_ context.Context, r *Rank) (err error) {
				took[r.ID()], err = w.measure(r, b.N)
				return err
			})
			return took[0], err
		})
		for _, m := range mpitest.All() {
			bench(string(m), func(b *testing.B) (time.Duration, error) {
				return reportedRound(b, m.Command(b, 2, self(b, "measure", name, strconv.Itoa(b.N))...))
			})
			bench(string(m)+"-tcp", func(b *testing.B) (time.Duration, error) {
				return reportedRound(b, m.TwoHosts(b, self(b, "measure", name, strconv.Itoa(b.N))...))
			})
		}
	}
}

func reportedRound(b *testing.B, line []string) (time.Duration, error) {
	output, ok := execute(b, line)
	if !ok {
		return 0, fmt.Errorf("the job failed:\n%s", output)
	}
	return time.ParseDuration(strings.Join(linesAfter("round:", output), ""))
}
