package hub

import (
	"cmp"
	"os/user"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
)

func cacheDir(getenv func(string) string) string {
	return expand(cmp.Or(getenv("HF_HUB_CACHE"), getenv("HUGGINGFACE_HUB_CACHE"), under(hfHome(getenv), "hub")), getenv)
}

func tokenPath(getenv func(string) string) string {
	return expand(cmp.Or(getenv("HF_TOKEN_PATH"), under(hfHome(getenv), "token")), getenv)
}

func hfHome(getenv func(string) string) string {
	userCache := cmp.Or(getenv("XDG_CACHE_HOME"), under(userHome(getenv), ".cache"))
	return expand(cmp.Or(getenv("HF_HOME"), under(userCache, "huggingface")), getenv)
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

var variable = regexp.MustCompile(`\$\w+|\$\{\w+\}|%\w+%`)

// expand fills in the home folder and the variables of a path, as huggingface_hub does. Unlike in a shell, a variable
// that is not set stays as it is.
func expand(path string, getenv func(string) string) string {
	return variable.ReplaceAllStringFunc(ExpandHome(path, getenv), func(text string) string {
		if text[0] == '%' && runtime.GOOS != "windows" {
			return text
		}
		return cmp.Or(getenv(strings.Trim(text, "${}%")), text)
	})
}

// ExpandHome replaces a path's leading ~ with the home folder that getenv gives, and ~NAME with that user's.
func ExpandHome(path string, getenv func(string) string) string {
	first, rest, _ := strings.Cut(filepath.ToSlash(path), "/")
	name, ok := strings.CutPrefix(first, "~")
	if !ok {
		return path
	}
	if name == "" {
		return cmp.Or(under(userHome(getenv), rest), path)
	}
	if account, err := user.Lookup(name); err == nil {
		return filepath.Join(account.HomeDir, rest)
	}
	return path
}
