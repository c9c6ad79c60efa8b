package hub

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// busy answers with a status and with headers, given as names and values in turn.
func busy(status int, header ...string) fault {
	return func(w http.ResponseWriter, r *http.Request) bool {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Add(pair[0], pair[1])
		}
		return refuse(status, "")(w, r)
	}
}

func (h *fakeHub) waited() (total time.Duration) {
	for _, wait := range h.waits {
		total += wait
	}
	return total
}

func TestTheWaitThatIsAskedForIsKept(t *testing.T) {
	const tooMany = http.StatusTooManyRequests
	for want, f := range map[time.Duration]fault{
		241 * time.Second: busy(tooMany, "RateLimit", `"resolvers";r=0;t=240`),
		71 * time.Second:  busy(tooMany, "RateLimit", `"api";r=9;t=200, "pages"; r=0; t=70`, "Retry-After", "3"),
		150 * time.Second: busy(http.StatusServiceUnavailable, "Retry-After", "150", "RateLimit", `"api";r=0;t=200`),
		90 * time.Second:  busy(tooMany, "Date", "Mon, 01 Jun 2026 10:00:00 GMT", "Retry-After", "Mon, 01 Jun 2026 10:01:30 GMT"),
	} {
		h := newFakeHub(t, nil)
		h.inject(only(6, configFile, f))
		h.model("")
		if !slices.Equal(h.waits, slices.Repeat([]time.Duration{want}, 6)) || !strings.Contains(h.notices[0], want.String()) {
			t.Errorf("waited %v with notices %q, want %v", h.waits, h.notices, want)
		}
	}
}

func TestMinutesOfABusyHubAreRiddenOut(t *testing.T) {
	for _, request := range []string{configFile, "/api/", "HEAD /" + testID + "/resolve/" + oldCommit, weightsRequest} {
		h := newFakeHub(t, files{weightsFile: weights})
		h.inject(only(20, request, busy(http.StatusBadGateway)))
		must(t, h.model("").FetchWeights(t.Context()))
		if h.waited() < 3*time.Minute || len(h.notices) != 1 || !strings.Contains(h.notices[0], "for up to 5m0s") {
			t.Errorf("%s: waited %v with notices %q", request, h.waited(), h.notices)
		}
	}
}

func TestWaitingHasLimits(t *testing.T) {
	for _, c := range []struct {
		fault       fault
		least, most time.Duration
		want        string
	}{
		{busy(http.StatusServiceUnavailable), busyLimit - longestBackoff, busyLimit, "for the limit of 5m0s"},
		{busy(http.StatusTooManyRequests, "Retry-After", "600"), askedLimit, askedLimit, "over the limit of 30m0s"},
		{busy(http.StatusTooManyRequests, "Retry-After", "99999999999999"), 0, 0, "over the limit of 30m0s"},
		{busy(http.StatusNotImplemented), 0, 0, "501"},
		{hangUp, time.Second, 4 * time.Second, "EOF"},
	} {
		h := newFakeHub(t, nil)
		h.inject(c.fault)
		_, err := h.resolve(t.Context(), "")
		wantError(t, err, c.want)
		if h.waited() < c.least || h.waited() > c.most {
			t.Errorf("%s: waited %v", c.want, h.waited())
		}
	}
}

func TestAWaitEndsWithItsContext(t *testing.T) {
	h := newFakeHub(t, nil)
	h.inject(busy(http.StatusTooManyRequests, "Retry-After", "1700"))
	ctx, cancel := context.WithCancel(t.Context())
	options := h.options()
	options.Notice = func(string) { cancel() }
	if _, err := Resolve(ctx, testID, "", options); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestABusyHubIsWaitedForOnlyIfTheCacheLacksAFile(t *testing.T) {
	h := newFakeHub(t, files{weightsFile: weights})
	h.model("")
	h.inject(only(2, "HEAD", busy(http.StatusTooManyRequests, "RateLimit", `"resolvers";r=0;t=99`)))
	model := h.model("")
	if len(h.waits) > 0 {
		t.Errorf("waited %v for what is cached", h.waits)
	}
	must(t, model.FetchWeights(t.Context()))
	wantFile(t, filepath.Join(model.Dir, weightsFile), weights)
	if h.waited() != 100*time.Second {
		t.Errorf("waited %v for the weights", h.waits)
	}
}

func FuzzAskedWait(f *testing.F) {
	f.Add("12", `"api";r=0;t=55`)
	f.Add("Mon, 01 Jun 9999 10:01:30 GMT", "")
	f.Fuzz(func(t *testing.T, retryAfter, rateLimit string) {
		header := http.Header{"Retry-After": {retryAfter}, "Ratelimit": {rateLimit}}
		wait := askedWait(&http.Response{StatusCode: http.StatusTooManyRequests, Header: header})
		if wait+askedLimit < askedLimit { // It is negative, or a sum of waits would overflow.
			t.Errorf("got %v", wait)
		}
	})
}
