package chat

import (
	"strings"
	"unicode"
)

const (
	// minSignal is the length below which the opening of a call is too common to mean one, except at an answer's start.
	minSignal = 3
	// maxFalseStarts bounds the openings that lead to no call, each of which may cost a pass over the answer.
	maxFalseStarts = 64
)

// A CallStream parts one answer into content and calls as its text arrives. It holds back everything from the first
// opening of a call, since what does not turn out to be one is content after all.
type CallStream struct {
	calls   *Calls
	signal  string // the first word of a call
	leading bool   // a call can only open the answer
	spoken  bool   // some content has been let through

	pending strings.Builder
	opened  bool
}

// Stream returns a stream for a new answer.
func (c *Calls) Stream() *CallStream {
	s := &CallStream{calls: c, signal: c.format.opening, opened: c.begun != ""}
	if end := strings.IndexFunc(s.signal, unicode.IsSpace); end >= 0 {
		s.signal = s.signal[:end]
	}
	if at := strings.IndexByte(s.signal, '{'); at >= 0 { // The keys of an object may come in any order.
		s.signal = s.signal[:max(at, 1)]
	}
	s.leading = len(s.signal) < minSignal
	s.pending.WriteString(c.begun)
	return s
}

// Add returns the content that a piece of the answer settles.
func (s *CallStream) Add(piece string) (content string) {
	s.pending.WriteString(piece)
	if s.opened {
		return ""
	}
	text := s.pending.String()
	end := s.find(text)
	s.opened = end >= 0
	if !s.opened {
		end = len(text)
		for n := min(len(s.signal), len(text)); n > 0; n-- {
			if strings.HasSuffix(text, s.signal[:n]) {
				end -= n
				break
			}
		}
	}
	content = strings.TrimRightFunc(text[:end], unicode.IsSpace) // The space before a call is the template's.
	s.spoken = s.spoken || content != ""
	s.pending.Reset()
	s.pending.WriteString(text[len(content):])
	return content
}

// find returns where a call may start in the text that is pending, or -1.
func (s *CallStream) find(text string) int {
	at := strings.Index(text, s.signal)
	if s.leading && at >= 0 && (s.spoken || !isBlank(text[:at])) {
		return -1
	}
	return at
}

// End returns the rest of the content, and the calls.
func (s *CallStream) End() (content string, calls []Call) {
	text := s.pending.String()
	if !s.opened {
		return text, nil
	}
	var said strings.Builder
	for falseStarts := 0; falseStarts < maxFalseStarts; {
		at := strings.Index(text, s.signal)
		if at < 0 || s.leading && falseStarts > 0 || isBlank(text) {
			break
		}
		found, rest := s.calls.parse(text[at:])
		if len(found) == 0 {
			falseStarts++
			said.WriteString(text[:at+len(s.signal)])
			text = text[at+len(s.signal):]
			continue
		}
		said.WriteString(strings.TrimRightFunc(text[:at], unicode.IsSpace))
		calls, text = append(calls, found...), rest
	}
	if len(calls) > 0 && isBlank(text) {
		text = ""
	}
	return said.String() + text, calls
}
