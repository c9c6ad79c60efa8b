package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

const maxRedirects = 10

// remoteFile is what the Hub says about a file.
type remoteFile struct {
	commit string
	etag   string // the SHA-256 of a large file, or the Git object id of a small one
	size   int64
}

// lookup asks about the file at address without downloading it.
func (c *client) lookup(ctx context.Context, address string, p patience) (file remoteFile, err error) {
	err = c.ask(ctx, http.MethodHead, address, p, func(response *http.Response) (err error) {
		file, err = describe(response)
		return err
	})
	return file, err
}

// ask makes a request whose answer is short, and has read interpret it.
func (c *client) ask(ctx context.Context, method, address string, p patience, read func(*http.Response) error) error {
	if c.offlineBy != "" {
		return fmt.Errorf("%w (%s is set)", ErrUnreachable, c.offlineBy)
	}
	return c.retry(ctx, p, func() error {
		ctx, cancel := context.WithTimeoutCause(ctx, c.lookupTimeout,
			fmt.Errorf("no answer in %v; HF_HUB_ETAG_TIMEOUT sets how long to wait", c.lookupTimeout))
		defer cancel()
		response, err := c.send(ctx, method, address, 0)
		if err != nil {
			return err
		}
		defer response.Body.Close() //nolint:errcheck // read only
		return read(response)
	})
}

func describe(response *http.Response) (remoteFile, error) {
	// The Hub may give these facts in a redirect that leads to plain storage.
	header := func(key string) (value string) {
		for r := response; r != nil; r = r.Request.Response {
			value = cmp.Or(r.Header.Get(key), value)
		}
		return value
	}
	etag := cmp.Or(header("X-Linked-Etag"), response.Header.Get("Etag"))
	file := remoteFile{commit: header("X-Repo-Commit"), etag: strings.Trim(strings.TrimPrefix(etag, "W/"), `"`)}
	size, err := strconv.ParseUint(cmp.Or(header("X-Linked-Size"), response.Header.Get("Content-Length")), 10, 62)
	if err != nil || !commitPattern.MatchString(file.commit) || !etagPattern.MatchString(file.etag) {
		cause := errors.New("the answer lacks a valid commit, ETag or size; check HF_ENDPOINT and any proxy")
		return remoteFile{}, &transient{cause: cause}
	}
	file.size = int64(size)
	return file, nil
}

// send makes one request for the bytes from offset on. An error status is an error.
func (c *client) send(ctx context.Context, method, address string, offset int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "shoal")
	request.Header.Set("Accept-Encoding", "identity") // sizes and offsets refer to the file itself
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	if offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	response, err := (&http.Client{CheckRedirect: c.checkRedirect}).Do(request)
	if err != nil {
		return nil, networkFailure(ctx, err)
	}
	status := response.StatusCode
	if status < http.StatusBadRequest {
		return response, nil
	}
	_ = response.Body.Close() // never shown: a server could echo the token in it
	refused := &refusal{status: status, code: response.Header.Get("X-Error-Code")}
	if refused.mayPass() {
		return nil, &transient{cause: refused, busy: true, retryAfter: askedWait(response)}
	}
	return nil, refused
}

func (c *client) checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return errors.New("too many redirects")
	}
	if next.Method == http.MethodHead && next.Response.Header.Get("X-Linked-Size") != "" {
		return http.ErrUseLastResponse // it says all there is to know
	}
	// net/http alone would pass the token on to subdomains and other ports.
	if next.URL.Scheme != c.endpoint.Scheme || next.URL.Host != c.endpoint.Host {
		next.Header.Del("Authorization")
	}
	return nil
}

// networkFailure keeps the cause of a broken request, but not its URL, which may be signed.
func networkFailure(ctx context.Context, err error) *transient {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	return &transient{cause: cmp.Or(context.Cause(ctx), err)}
}
