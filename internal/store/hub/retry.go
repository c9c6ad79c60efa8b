package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"
)

const (
	maxAttempts    = 5
	firstBackoff   = 250 * time.Millisecond
	longestBackoff = 16 * time.Second
	// busyLimit is how long a server that answers, but cannot serve, is waited for.
	busyLimit = 5 * time.Minute
	// askedLimit takes its place while the server says how long to wait. The Hub counts requests in spans of 5 minutes.
	askedLimit = 30 * time.Minute
)

// transient is a failure that another attempt may get past.
type transient struct {
	cause      error
	busy       bool          // the server is there, and said that it cannot serve for now
	retryAfter time.Duration // as the server asked, if it did
	progressed bool          // whether the attempt got further than all before it
}

func (t *transient) Error() string { return t.cause.Error() }

// isBusy reports whether err comes from a server that is worth waiting for.
func isBusy(err error) bool {
	failure, ok := errors.AsType[*transient](err)
	return ok && failure.busy
}

// patience is how hard to try.
type patience int

const (
	patient patience = iota
	hasty            // The cache can stand in, so there is little to gain by waiting.
)

// retry runs attempt until it succeeds, fails for good, or runs out of patience without progress, which is
// ErrUnreachable. A broken network gets a few attempts, and a busy server gets minutes.
func (c *client) retry(ctx context.Context, p patience, attempt func() error) error {
	var tried tries
	for {
		err := attempt()
		failure, ok := errors.AsType[*transient](err)
		if !ok {
			return err
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		wait := tried.add(failure)
		switch {
		case p == hasty && (tried.failures > 1 || failure.retryAfter > 0), tried.broken >= maxAttempts:
			return fmt.Errorf("%w at %s (%w)", ErrUnreachable, c.endpoint.Host, failure)
		case tried.asked > askedLimit:
			return fmt.Errorf("%w at %s (%w, and asks for a wait that is over the limit of %v in all; try again in %v)",
				ErrUnreachable, c.endpoint.Host, failure, askedLimit, wait)
		case tried.unasked > busyLimit:
			return fmt.Errorf("%w at %s (%w, for the limit of %v; try again later)",
				ErrUnreachable, c.endpoint.Host, failure, busyLimit)
		case failure.retryAfter > 0:
			c.Notice(fmt.Sprintf("%s: %v; waiting %v as it asks", c.endpoint.Host, failure, wait))
		case failure.busy && wait >= time.Second && !tried.told:
			c.Notice(fmt.Sprintf("%s: %v; trying again for up to %v", c.endpoint.Host, failure, busyLimit))
			tried.told = true
		}
		if err := c.sleep(ctx, wait); err != nil {
			return err
		}
	}
}

// tries sums up the failures since the last progress.
type tries struct {
	failures, broken int           // all of them, and those that a busy server does not explain
	asked, unasked   time.Duration // the waits for a busy server
	told             bool          // the user knows of the wait
}

// add counts a failure, and returns how long to wait after it.
func (t *tries) add(failure *transient) (wait time.Duration) {
	if failure.progressed {
		*t = tries{}
	}
	wait = min(firstBackoff<<min(t.failures, 10), longestBackoff)
	t.failures++
	switch {
	case failure.retryAfter > 0:
		wait = max(wait, failure.retryAfter)
		t.asked += wait
	case failure.busy:
		t.unasked += wait
	default:
		wait = firstBackoff << t.broken
		t.broken++
	}
	return wait
}

func sleep(ctx context.Context, wait time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(wait):
		return nil
	}
}

// spentQuota matches an item of RateLimit with no requests remaining, and captures the seconds until there are more.
var spentQuota = regexp.MustCompile(`;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)`)

// askedWait returns how long an answer says to wait, or 0.
func askedWait(response *http.Response) (wait time.Duration) {
	seconds := func(digits string) time.Duration {
		n, _ := strconv.ParseUint(digits, 10, 32) // It gives 0 for what is no number, and its most for one too large.
		return time.Duration(n) * time.Second
	}
	header := response.Header
	wait = seconds(header.Get("Retry-After"))
	if until, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		now, err := http.ParseTime(header.Get("Date")) // by the server's clock, which may differ from this one
		if err != nil {
			now = time.Now()
		}
		wait = min(max(until.Sub(now).Round(time.Second), 0), longestTimeout)
	}
	if response.StatusCode == http.StatusTooManyRequests {
		for _, field := range header.Values("RateLimit") {
			for _, match := range spentQuota.FindAllStringSubmatch(field, -1) {
				wait = max(wait, seconds(match[1])+time.Second) // The Hub rounds down.
			}
		}
	}
	return wait
}
