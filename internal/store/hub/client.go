package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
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
	offline       bool
	lookupTimeout time.Duration // for an answer about a file
	stallTimeout  time.Duration // for the next bytes of a download
	firstBackoff  time.Duration
}

func newClient(options Options) (*client, error) {
	getenv := options.Getenv
	c := &client{
		Options:      options,
		cacheDir:     cacheDir(getenv),
		offline:      isTrue(cmp.Or(getenv("HF_HUB_OFFLINE"), getenv("TRANSFORMERS_OFFLINE"))),
		firstBackoff: 250 * time.Millisecond,
	}
	if c.cacheDir == "" {
		return nil, errors.New("there is no home folder for the model cache; set HF_HOME")
	}
	var errs [4]error
	c.endpoint, errs[0] = parseEndpoint(cmp.Or(getenv("HF_ENDPOINT"), defaultEndpoint))
	c.token, errs[1] = findToken(getenv)
	c.lookupTimeout, errs[2] = parseTimeout(getenv, "HF_HUB_ETAG_TIMEOUT")
	c.stallTimeout, errs[3] = parseTimeout(getenv, "HF_HUB_DOWNLOAD_TIMEOUT")
	return c, errors.Join(errs[:]...)
}

func cacheDir(getenv func(string) string) string {
	dir := cmp.Or(getenv("HF_HUB_CACHE"), getenv("HUGGINGFACE_HUB_CACHE"), under(hfHome(getenv), "hub"))
	return ExpandHome(dir, getenv)
}

func hfHome(getenv func(string) string) string {
	userCache := cmp.Or(getenv("XDG_CACHE_HOME"), under(userHome(getenv), ".cache"))
	return cmp.Or(getenv("HF_HOME"), under(userCache, "huggingface"))
}

func userHome(getenv func(string) string) string {
	return cmp.Or(getenv("HOME"), getenv("USERPROFILE"))
}

// under joins a name to a folder, unless the folder is unknown.
func under(folder, name string) string {
	if folder == "" {
		return ""
	}
	return filepath.Join(folder, name)
}

// ExpandHome replaces a path's leading ~ with the home folder that getenv gives.
func ExpandHome(path string, getenv func(string) string) string {
	if rest, ok := strings.CutPrefix(path, "~"); ok && (rest == "" || os.IsPathSeparator(rest[0])) {
		return cmp.Or(under(userHome(getenv), rest), path)
	}
	return path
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
		source = ExpandHome(cmp.Or(getenv("HF_TOKEN_PATH"), under(hfHome(getenv), "token")), getenv)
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
