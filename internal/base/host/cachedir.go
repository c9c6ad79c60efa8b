package host

import (
	"cmp"
	"path/filepath"
)

// CacheDir returns shoal/name in the user's cache folder, or "" if getenv knows of none.
func CacheDir(getenv func(key string) string, name string) string {
	if dir := getenv("XDG_CACHE_HOME"); dir != "" {
		return filepath.Join(dir, "shoal", name)
	}
	if home := cmp.Or(getenv("HOME"), getenv("USERPROFILE")); home != "" {
		return filepath.Join(home, ".cache", "shoal", name)
	}
	return ""
}
