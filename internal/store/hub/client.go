package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	defaultEndpoint = "https://huggingface.co"
	defaultTimeout  = 10 * time.Second
	longestTimeout  = 24 * time.Hour
)

// client holds the settings, which come from the variables that huggingface_hub reads.
type client struct {
	Options
	endpoint      *url.URL
	cacheDir      string
	token         string
	anonymous     bool   // no token is sent
	offlineBy     string // the variable that forbids requests, if any
	noSymlinks    bool
	lookupTimeout time.Duration                              // for an answer about a file
	stallTimeout  time.Duration                              // for the next bytes of a download
	sleep         func(context.Context, time.Duration) error // between attempts
}

func newClient(options Options) (*client, error) {
	getenv := options.Getenv
	c := &client{
		Options:    options,
		cacheDir:   cacheDir(getenv),
		offlineBy:  firstIfTrue(getenv, "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"),
		sleep:      sleep,
		anonymous:  isTrue(getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
		noSymlinks: isTrue(getenv("HF_HUB_DISABLE_SYMLINKS")),
	}
	if c.cacheDir == "" {
		return nil, errors.New("there is no home folder for the model cache; set HF_HOME")
	}
	var errs [4]error
	c.endpoint, errs[0] = parseEndpoint(cmp.Or(getenv("HF_ENDPOINT"), defaultEndpoint))
	if !c.anonymous {
		c.token, errs[1] = findToken(getenv)
	}
	c.lookupTimeout, errs[2] = parseTimeout(getenv, "HF_HUB_ETAG_TIMEOUT")
	c.stallTimeout, errs[3] = parseTimeout(getenv, "HF_HUB_DOWNLOAD_TIMEOUT")
	return c, errors.Join(errs[:]...)
}

// firstIfTrue returns the first of the variables that is set, if its value is true.
func firstIfTrue(getenv func(string) string, keys ...string) string {
	i := slices.IndexFunc(keys, func(key string) bool { return getenv(key) != "" })
	if i < 0 || !isTrue(getenv(keys[i])) {
		return ""
	}
	return keys[i]
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(strings.TrimSpace(value)))
}

func parseEndpoint(text string) (*url.URL, error) {
	endpoint, err := url.Parse(strings.TrimRight(strings.TrimSpace(text), "/"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		// The value is left out, since it may hold a password.
		return nil, errors.New("HF_ENDPOINT must be a URL such as " + defaultEndpoint)
	}
	return endpoint, nil
}

func parseTimeout(getenv func(string) string, key string) (time.Duration, error) {
	text := strings.TrimSpace(getenv(key))
	if text == "" {
		return defaultTimeout, nil
	}
	seconds, err := strconv.ParseFloat(text, 64)
	if err != nil || !(seconds > 0) {
		return 0, fmt.Errorf("%s must be a positive number of seconds, not %q", key, text)
	}
	return time.Duration(min(seconds, longestTimeout.Seconds()) * float64(time.Second)), nil
}

func findToken(getenv func(string) string) (string, error) {
	source, token := "HF_TOKEN", strings.TrimSpace(cmp.Or(getenv("HF_TOKEN"), getenv("HUGGING_FACE_HUB_TOKEN")))
	if token == "" {
		source = tokenPath(getenv)
		text, err := os.ReadFile(source)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("cannot read the Hub token (set HF_TOKEN or HF_TOKEN_PATH instead): %w", err)
		}
		token = strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s must hold just a token, as one word of ASCII (not UTF-16)", source)
	}
	return token, nil
}
