// Package table reads files of records as a stream of JSON objects, whatever their format and compression.
package table

import (
	"errors"
	"fmt"
	"io"

	"github.com/shoal/shoal/internal/textfile"
)

const maxRecordBytes = 64 << 20

var errTooLarge = fmt.Errorf("the row is larger than the limit of %d MiB; split it", maxRecordBytes>>20)

// Each calls yield with each record of a JSON file.
func Each(r io.Reader, yield func([]byte, int) bool) error {
	j := newJSONReader(textfile.NewReader(r))
	for {
		object, line, err := j.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil || !yield(object, line) {
			return err
		}
	}
}
