package selfcheck

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

// A transcript keeps both ends of what a process prints. A plugin's last words are at the end, unless Go has followed them
// with the stack of every goroutine.
type transcript struct {
	mutex   sync.Mutex
	lines   []string
	dropped int // from the middle
}

const (
	linesAtEachEnd = 40
	longestLine    = 400
)

func (t *transcript) add(line string) {
	line = strings.TrimRight(line, " \t\r\n")
	if line == "" {
		return
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.lines = append(t.lines, fmt.Sprintf("%.*s", longestLine, line))
	if len(t.lines) > 2*linesAtEachEnd {
		t.lines = slices.Delete(t.lines, linesAtEachEnd, linesAtEachEnd+1)
		t.dropped++
	}
}

// take returns the lines so far, and starts afresh.
func (t *transcript) take() []string {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	lines := t.lines
	if t.dropped > 0 {
		lines = slices.Insert(lines, linesAtEachEnd, fmt.Sprintf("(%d lines are left out)", t.dropped))
	}
	t.lines, t.dropped = nil, 0
	return lines
}
