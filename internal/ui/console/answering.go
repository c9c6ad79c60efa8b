package console

import (
	"fmt"
	"time"

	"github.com/shoal/shoal/train"
)

// Answering shows how many rows of a file have their answers. If their total is not known, it prints a line now and then.
func (c *Console) Answering(p train.Progress) {
	const what, interval = "answering", 10 * time.Second
	done, total := int64(p.Done), int64(p.Total)
	if total == 0 {
		if time.Since(c.pace.start) >= interval {
			c.pace.start = time.Now()
			c.printf(c.remarks, "%s: row %d", what, done)
		}
		return
	}
	if done == 1 {
		c.begin(what, 0, total)
	}
	c.advance(what, fmt.Sprintf("%d of %d", done, total), done, total)
}
