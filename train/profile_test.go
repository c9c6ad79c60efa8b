package train

import (
	"fmt"
	"testing"
)

func TestProfileShowsEveryRankAndChangesNothing(t *testing.T) {
	changes := zero(3).with(settings{"max_steps": 2})
	got := attemptWith(t, Options{Ranks: 2, Threads: 2, Profile: true}, changes)
	check(t, got.err)
	wantWords(t, got.summary.Profile, "gemm nt", "AttentionGrad", "the whole step", "2 steps on 2 threads", traceFile)
	plain := succeedOn(t, 2, changes)
	if !sameBits(readWeights(t, got.dir), readWeights(t, plain.dir)) || plain.summary.Profile != "" {
		t.Error("a run with a profile differs from one without in more than that")
	}

	type trace struct {
		TraceEvents []struct {
			Name, Cat string
			Pid       int
			Args      struct {
				Name  string
				Bytes int64
			}
		}
	}
	ranks, kinds, sent := map[int]string{}, map[string]bool{}, map[string]int64{}
	for _, e := range readJSON[trace](t, got.dir, traceFile).TraceEvents {
		if e.Name == "process_name" {
			ranks[e.Pid] = e.Args.Name
		}
		kinds[ranks[e.Pid]+" "+e.Cat] = true
		if e.Cat == "collective" {
			sent[ranks[e.Pid]] += e.Args.Bytes
		}
	}
	for rank := range 2 {
		for _, kind := range []string{"compute", "wait", "collective"} {
			if name := fmt.Sprint("rank ", rank, " ", kind); !kinds[name] {
				t.Errorf("the trace has no %s", name)
			}
		}
	}
	if want := 2 * got.forecast.BytesSent; sent["rank 0"] != want {
		t.Errorf("rank 0 sent %d bytes, but the plan has %d", sent["rank 0"], want)
	}
}
