package reward

import "fmt"

// An Error tells of a reward that has failed, hung, or given something other than a score for each sample.
type Error struct {
	Reward string  // its name
	Sample *Sample // the one at fault, or nil if none fails alone
	Err    error
}

// Error names the reward and the row.
func (e *Error) Error() string {
	switch s := e.Sample; {
	case s == nil:
		return fmt.Sprintf("the reward %s failed: %v", e.Reward, e.Err)
	case s.Completion == "" && s.CompletionIDs == nil:
		return fmt.Sprintf("the reward %s failed on %s: %v", e.Reward, s.Origin, e.Err)
	default:
		return fmt.Sprintf("the reward %s failed on %s, with the completion %.60q: %v", e.Reward, s.Origin, s.Completion, e.Err)
	}
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }
