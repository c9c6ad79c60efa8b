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
	mutex      sync.Mutex
	head, tail []string
	dropped    int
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
	line = fmt.Sprintf("%.*s", longestLine, line)
	t.mutex.Lock()
	defer t.mutex.Unlock()
	switch {
	case len(t.head) < linesAtEachEnd:
		t.head = append(t.head, line)
	case len(t.tail) < linesAtEachEnd:
		t.tail = append(t.tail, line)
	default:
		t.tail = append(t.tail[1:], line)
		t.dropped++
	}
}

// take returns the lines so far, and starts afresh.
func (t *transcript) take() []string {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.dropped > 0 {
		t.head = append(t.head, fmt.Sprintf("(%d lines are left out)", t.dropped))
	}
	lines := slices.Concat(t.head, t.tail)
	t.head, t.tail, t.dropped = nil, nil, 0
	return lines
}
