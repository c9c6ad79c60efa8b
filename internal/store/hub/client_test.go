package hub

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func clientWith(env map[string]string) (*client, error) {
	return newClient(Options{Getenv: func(key string) string { return env[key] }})
}

func TestEachCacheVariableOverridesTheLast(t *testing.T) {
	home, env := t.TempDir(), map[string]string{"PART": "part"}
	_, err := clientWith(env)
	wantError(t, err, "set HF_HOME")
	for _, step := range []struct{ key, value, want string }{
		{"HOME", home, ".cache/huggingface/hub"},
		{"XDG_CACHE_HOME", "~/xdg", "xdg/huggingface/hub"},
		{"HF_HOME", "~/hf", "hf/hub"},
		{"HF_HOME", "$HOME/a/${PART}s/$UNSET/$", "a/parts/$UNSET/$/hub"},
		{"HUGGINGFACE_HUB_CACHE", "~/$PART", "part"},
		{"HF_HUB_CACHE", filepath.Join(home, "models"), "models"},
	} {
		env[step.key] = step.value
		c, err := clientWith(env)
		must(t, err)
		if c.cacheDir != filepath.Join(home, step.want) {
			t.Errorf("with %s the cache is %s", step.key, c.cacheDir)
		}
	}
}

func TestTokenSources(t *testing.T) {
	home := t.TempDir()
	path := filepath.Join(home, "token")
	must(t, os.WriteFile(path, []byte("\ufefffrom-file\r\n"), 0o600))
	for variable, want := range map[string]string{"": "from-file", " direct\n": "direct"} {
		c, err := clientWith(map[string]string{"DISK": home, "HF_HOME": "$DISK", "HF_TOKEN": variable})
		must(t, err)
		if c.token != want {
			t.Errorf("the token is %q, want %q", c.token, want)
		}
	}
	must(t, os.WriteFile(path, []byte(testToken+"\nmore"), 0o600))
	_, err := clientWith(map[string]string{"HF_HOME": home})
	wantError(t, err, path+" must hold just a token")
}

func TestTheImplicitTokenCanBeWithheld(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("a token was sent")
		}
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	for _, variable := range []string{"", testToken} {
		home := t.TempDir()
		must(t, os.WriteFile(filepath.Join(home, "token"), []byte(testToken), 0o600))
		c, err := clientWith(map[string]string{
			"HF_ENDPOINT": server.URL, "HF_HOME": home, "HF_TOKEN": variable, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "true",
		})
		must(t, err)
		_, err = c.model(t.Context(), testID, "")
		wantError(t, err, "unset HF_HUB_DISABLE_IMPLICIT_TOKEN")
	}
}

func TestTimeouts(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"": defaultTimeout, "0.5": time.Second / 2, "1500000000": longestTimeout, "1e300": longestTimeout,
	} {
		if got, err := parseTimeout(func(string) string { return text }, "KEY"); err != nil || got != want {
			t.Errorf("%q is %v (error %v), want %v", text, got, err, want)
		}
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	for _, bad := range [][2]string{
		{"HF_ENDPOINT", "mirror.example"}, {"HF_ENDPOINT", "ftp://user:" + testToken + "@mirror.example"},
		{"HF_HUB_ETAG_TIMEOUT", "NaN"}, {"HF_HUB_ETAG_TIMEOUT", "0"}, {"HF_HUB_DOWNLOAD_TIMEOUT", "10s"},
		{"HF_TOKEN", "Bearer " + testToken},
	} {
		_, err := clientWith(map[string]string{"HF_HOME": t.TempDir(), bad[0]: bad[1]})
		wantError(t, err, bad[0]+" must")
	}
}
