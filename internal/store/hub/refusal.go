package hub

import (
	"fmt"
	"net/http"
)

// Values of the Hub's X-Error-Code header. Mirrors often send none.
const (
	codeNoFile     = "EntryNotFound"
	codeNoRevision = "RevisionNotFound"
	codeGated      = "GatedRepo"
)

// refusal is an HTTP error status.
type refusal struct {
	status int
	code   string
}

func (r *refusal) Error() string {
	return fmt.Sprintf("the server answered %d %s", r.status, http.StatusText(r.status))
}

// mayPass reports whether the same request may be served later.
func (r *refusal) mayPass() bool {
	return r.status == http.StatusRequestTimeout || r.status == http.StatusTooManyRequests ||
		r.status >= http.StatusInternalServerError && r.status != http.StatusNotImplemented
}

// meansNoFile interprets a refusal for a commit that is known to exist.
func (r *refusal) meansNoFile() bool {
	return r.status == http.StatusNotFound && (r.code == codeNoFile || r.code == "")
}

// remedy says what a user can do about the refusal of a file.
func (s *snapshot) remedy(r *refusal, name string) string {
	access := "set HF_TOKEN"
	if s.client.anonymous {
		access = "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, which keeps the token from being sent"
	} else if s.client.token != "" {
		access = "check that the token (HF_TOKEN or the token file) is valid and may read it"
	}
	switch {
	case r.code == codeGated:
		return fmt.Sprintf("it is gated; accept its terms at %s/%s and %s", defaultEndpoint, s.page, access)
	case r.code == codeNoRevision:
		return fmt.Sprintf("it has no branch, tag or commit %q; check the revision", s.revision)
	case r.code == codeNoFile:
		return fmt.Sprintf("it has no %s at revision %q; for an adapter or a GGUF release, name the base model",
			name, s.revision)
	case r.status == http.StatusUnauthorized, r.status == http.StatusForbidden, r.status == http.StatusNotFound:
		// The Hub answers 401 for a repository that does not exist, so as to hide private ones.
		return fmt.Sprintf("check the spelling (no local folder has that name either) and revision %q; "+
			"if it is private or gated, %s", s.revision, access)
	}
	return "check HF_ENDPOINT and any proxy"
}
