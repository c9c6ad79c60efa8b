package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

const weightsRequest = "GET /blob/" + oldCommit + "/" + weightsFile

// sendPart sends n of the requested bytes of the weights, and then hangs up or stalls.
func sendPart(n int, stall bool) fault {
	return func(w http.ResponseWriter, r *http.Request) bool {
		var from int
		_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &from) // no range means 0
		w.Header().Set("Content-Length", strconv.Itoa(len(weights)-from))
		w.WriteHeader(http.StatusPartialContent)
		_, _ = io.WriteString(w, weights[from:from+n])
		w.(http.Flusher).Flush()
		if stall {
			<-r.Context().Done()
		}
		return true
	}
}

func sendAll(text string) fault {
	return func(w http.ResponseWriter, _ *http.Request) bool {
		_, _ = io.WriteString(w, text)
		return true
	}
}

func TestDownloadsRecover(t *testing.T) {
	for name, c := range map[string]struct {
		leftover string // from an earlier run
		fault    fault
		request  string // one that must have been made
	}{
		"resumed":             {leftover: weights[:123], request: "bytes=123-"},
		"complete leftover":   {leftover: weights, fault: only(9, weightsRequest, hangUp)},
		"corrupt leftover":    {leftover: "junk", request: "bytes=4-"},
		"oversized leftover":  {leftover: weights + "junk"},
		"range ignored":       {leftover: weights[:123], fault: only(1, weightsRequest, sendAll(weights))},
		"rate limit":          {fault: only(maxAttempts-1, weightsRequest, refuse(http.StatusTooManyRequests, ""))},
		"cut, but progresses": {fault: only(9, weightsRequest, sendPart(1000, false)), request: "bytes=9000-"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHub(t, files{weightsFile: weights})
			model, blob := h.model(""), h.cachePath("blobs/"+etagOf(weightsFile, weights))
			must(t, os.WriteFile(blob+".incomplete", []byte(c.leftover), 0o666))
			h.inject(c.fault)
			must(t, model.FetchWeights(t.Context()))
			wantFile(t, filepath.Join(model.Dir, weightsFile), weights)
			if h.count(c.request) == 0 || isFile(blob+".incomplete") {
				t.Errorf("a leftover remains, or %q is not among %q", c.request, h.requests)
			}
		})
	}
}

func TestDownloadsFail(t *testing.T) {
	for want, f := range map[string]fault{
		"checksum":                sendAll(strings.Repeat("x", len(weights))),
		"cut off at byte 5 of":    sendAll("short"),
		"500":                     refuse(http.StatusInternalServerError, ""),
		"EOF":                     hangUp,
		"HF_HUB_DOWNLOAD_TIMEOUT": sendPart(0, true),
		"too many redirects": func(w http.ResponseWriter, r *http.Request) bool {
			http.Redirect(w, r, r.URL.String(), http.StatusFound)
			return true
		},
	} {
		h := newFakeHub(t, files{weightsFile: weights})
		model := h.model("")
		if strings.Contains(want, "TIMEOUT") {
			model.snapshot.client.stallTimeout = 10 * time.Millisecond
		}
		h.inject(only(1000, weightsRequest, f))
		wantError(t, model.FetchWeights(t.Context()), want)
		if isFile(filepath.Join(model.Dir, weightsFile)) || isFile(h.cachePath("blobs/"+etagOf(weightsFile, weights))) {
			t.Errorf("%s: bad weights entered the cache", want)
		}
	}
}

func TestSmallFilesAreVerifiedToo(t *testing.T) {
	h := newFakeHub(t, nil)
	h.inject(only(2, "GET /blob/", sendAll("[]")))
	_, err := h.resolve(t.Context(), "")
	wantError(t, err, "config.json: the download does not match")
}

func TestCancelledDownloadResumes(t *testing.T) {
	h := newFakeHub(t, files{weightsFile: weights})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last Progress
	h.progress = func(p Progress) {
		last = p
		if p.Done == 700 {
			cancel()
		}
	}
	model := h.model("")
	h.inject(only(1, weightsRequest, sendPart(700, true)))
	if err := model.FetchWeights(ctx); !errors.Is(err, context.Canceled) || errors.Is(err, ErrUnreachable) {
		t.Errorf("cancelling gave %v", err)
	}
	must(t, model.FetchWeights(t.Context()))
	if size := int64(len(weights)); last != (Progress{weightsFile, size, size}) || h.count("bytes=700-") == 0 {
		t.Errorf("ended at %v after %q", last, h.requests)
	}
}

func TestWaitsForAnotherDownloader(t *testing.T) {
	h := newFakeHub(t, files{weightsFile: weights})
	model, etag := h.model(""), etagOf(weightsFile, weights)
	other := flock.New(h.cachePath("../.locks/models--org--tiny/" + etag + ".lock"))
	must(t, other.Lock())
	model.snapshot.client.Notice = func(string) {
		must(t, os.WriteFile(h.cachePath("blobs/"+etag), []byte(weights), 0o666))
		must(t, other.Unlock())
	}
	must(t, model.FetchWeights(t.Context()))
	wantFile(t, filepath.Join(model.Dir, weightsFile), weights)
	if h.count(weightsRequest) > 0 {
		t.Error("the weights were downloaded twice")
	}
}
