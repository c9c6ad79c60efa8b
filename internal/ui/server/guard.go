package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// ErrNeedsKey is matched by the error for an address that other machines can reach, if there is no key.
var ErrNeedsKey = errors.New("other machines could reach it, so it needs an API key")

// Address returns where to listen for a host, which is an IP address or localhost.
func Address(host string, port uint16, key string) (*net.TCPAddr, error) {
	ip, err := addressOf(host)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%.80q is not an IP address; give one of this machine's, or 0.0.0.0 for all of them", host)
	case !ip.IsLoopback() && key == "":
		return nil, fmt.Errorf("%s is not a loopback address: %w", host, ErrNeedsKey)
	}
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(ip, port)), nil
}

// addressOf looks up no name, since whoever owns a name can make it lead to loopback.
func addressOf(host string) (netip.Addr, error) {
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	return netip.ParseAddr(host)
}

// guard refuses a request that lacks the key. If there is no key, it refuses what a web page can make a browser send.
func (s *server) guard(r *http.Request) error {
	if s.Key != "" {
		if r.URL.Path == healthPath || s.hasKey(r) {
			return nil
		}
		return refuse(http.StatusUnauthorized, "invalid_api_key", "the API key is missing or wrong; "+
			"send it in the header Authorization: Bearer KEY")
	}
	if ip, err := addressOf((&url.URL{Host: r.Host}).Hostname()); err != nil || !ip.IsLoopback() {
		return refuse(http.StatusForbidden, "host_not_allowed", "a server with no API key answers only at localhost or a "+
			"loopback address; to reach it by another name, start it with a key")
	}
	if r.Header["Origin"] != nil {
		return refuse(http.StatusForbidden, "origin_not_allowed", "a server with no API key does not answer web pages")
	}
	return nil
}

// hasKey compares hashes, so that the time tells neither the key's bytes nor its length.
func (s *server) hasKey(r *http.Request) bool {
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	given, wanted := sha256.Sum256([]byte(strings.TrimSpace(key))), sha256.Sum256([]byte(s.Key))
	return subtle.ConstantTimeCompare(given[:], wanted[:]) == 1 && strings.EqualFold(scheme, "Bearer")
}
