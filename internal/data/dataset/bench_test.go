package dataset

import (
	"flag"
	"os"
	"testing"
	"time"

	"github.com/shoal/shoal/internal/base/host"
	"github.com/shoal/shoal/internal/text/tokenizer"
)

// reference/data_bench.py sets these.
var (
	benchCorpus    = flag.String("corpus", "../../format/parquet/testdata/rows.jsonl", "the `file` of texts for BenchmarkPipeline")
	benchTokenizer = flag.String("tokenizer", "../../text/chat/testdata", "the tokenizer's `folder` for BenchmarkPipeline")
)

// BenchmarkPipeline times the way from a file to a cache entry. It also reports the time to find that entry again, and
// the process's peak memory before and after a shuffled and packed epoch has read all of it.
func BenchmarkPipeline(b *testing.B) {
	tok, err := tokenizer.Load(*benchTokenizer)
	if err != nil {
		b.Fatal(err)
	}
	info, err := os.Stat(*benchCorpus)
	if err != nil {
		b.Fatal(err)
	}
	spec := Spec{
		Sources: []Source{{Path: *benchCorpus, Type: Pretrain}}, SequenceLen: 2048, VocabSize: tok.Size(),
		ShuffleMerged: true, TokenizerDir: *benchTokenizer, LoadTokenizer: func() (Tokenizer, error) { return tok, nil },
	}
	b.SetBytes(info.Size())
	for b.Loop() {
		spec.CacheDir = b.TempDir()
		mustLoad(b, spec).Train.store.memory.Close()
	}
	reportPeak(b, "load-MiB")

	start := time.Now()
	set := mustLoad(b, spec)
	b.ReportMetric(time.Since(start).Seconds(), "hit-s")

	s := mustSchedule(b, set.Train, Batching{
		MicroBatchSize: 1, MicroBatches: 1, Shuffle: true, Pack: true, SequenceLen: spec.SequenceLen,
	})
	var batch MicroBatch
	start, tokens := time.Now(), 0
	for step := range s.StepsPerEpoch() {
		s.Fill(&batch, step, 0)
		tokens += len(batch.IDs)
	}
	b.ReportMetric(time.Since(start).Seconds(), "epoch-s")
	b.ReportMetric(float64(tokens), "tokens")
	b.ReportMetric(float64(set.Bytes+s.Bytes())/(1<<20), "planned-MiB")
	reportPeak(b, "epoch-MiB")
}

func reportPeak(b *testing.B, unit string) {
	resident, _ := host.ResidentMemory()
	b.ReportMetric(float64(resident.Peak)/(1<<20), unit)
}
