package host

import (
	"path/filepath"
	"testing"
)

func TestCacheDir(t *testing.T) {
	for want, env := range map[string]map[string]string{
		"":                     {},
		"/h/.cache/shoal/data": {"HOME": "/h"},
		"/x/shoal/data":        {"HOME": "/h", "XDG_CACHE_HOME": "/x"},
	} {
		if got := CacheDir(func(key string) string { return env[key] }, "data"); filepath.ToSlash(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
