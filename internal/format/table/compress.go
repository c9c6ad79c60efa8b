package table

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	gzipMagic     = "\x1f\x8b"
	zstdMagic     = "\x28\xb5\x2f\xfd"
	zstdSkipMagic = "\x50\x2a\x4d\x18" // starts what pzstd writes

	// A file may expand to graceBytes, and beyond that to maxExpansion times its size. Text gives less than ten.
	graceBytes    = 64 << 20
	maxExpansion  = 250
	maxZstdWindow = 128 << 20 // as for the zstd command
)

var errBomb = errors.New("the file expands far more than real data does when it is decompressed; " +
	"if you trust it, save it as JSONL without compression")

func mostExpanded(size int64) int64 { return graceBytes + maxExpansion*size }

// decompress returns raw's content, decompressed if it is gzip or zstd.
func decompress(raw *bufio.Reader) (*bufio.Reader, error) {
	x := &expander{input: io.LimitedReader{R: raw, N: math.MaxInt64}}
	var err error
	switch {
	case startsWith(raw, gzipMagic):
		x.decoder, err = gzip.NewReader(&x.input)
	case startsWith(raw, zstdMagic), startsWith(raw, zstdSkipMagic):
		// With a concurrency of 1 it starts no goroutine, and so needs no closing.
		x.decoder, err = zstd.NewReader(&x.input, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	default:
		return raw, nil
	}
	return bufio.NewReader(x), explainCompression(err)
}

// An expander decompresses, until the output is out of all proportion to the input. Its first error is final.
type expander struct {
	input   io.LimitedReader // its limit only counts what has been read
	decoder io.Reader
	output  int64
	err     error
}

func (x *expander) Read(p []byte) (n int, _ error) {
	if x.err != nil {
		return 0, x.err
	}
	n, x.err = x.decoder.Read(p)
	x.output += int64(n)
	if x.output > mostExpanded(math.MaxInt64-x.input.N) {
		x.err = errBomb
	} else if !errors.Is(x.err, io.EOF) {
		x.err = explainCompression(x.err)
	}
	return n, x.err
}

func explainCompression(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return fmt.Errorf("the zstd window is over the limit of %d MiB; compress it without --long", maxZstdWindow>>20)
	}
	// The cause is not wrapped, lest an unexpected end be taken for one within a row.
	return fmt.Errorf("the compressed data is damaged or cut short (%s); download the file again", err.Error())
}
