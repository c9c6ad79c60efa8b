package host

import "path/filepath"

// RealPath returns the absolute path that leads to the same file through no link. The file need not exist.
func RealPath(path string) string {
	path = RealPlace(path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// RealPlace is RealPath, except that it does not follow the file itself if that is a link.
func RealPlace(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	dir := filepath.Dir(path)
	if dir == path {
		return path
	}
	return filepath.Join(RealPath(dir), filepath.Base(path))
}
