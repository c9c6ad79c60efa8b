package cli

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// startRequest starts a server, and a request to it that is in progress but for its body.
func startRequest(t *testing.T, body string) (*child, net.Conn, *bufio.Reader) {
	model, err := filepath.Abs("../../../train/testdata/distil/gemma")
	check(t, err)
	c := newChild(t, "shoal", "serve", model, "--port", "0", "--drain", "1h", "--context-length", "32", "--threads", "1")
	c.Env = append(c.Env, keyVariable+"=sesame")
	c.start().awaitText("Serving gemma at")
	client, err := net.Dial("tcp", regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(c.output.String()))
	check(t, err)
	t.Cleanup(func() { _ = client.Close() })
	_, err = fmt.Fprintf(client, "POST /v1/completions HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer sesame\r\n"+
		"Content-Type: application/json\r\nContent-Length: %d\r\nExpect: 100-continue\r\n\r\n", len(body))
	check(t, err)
	replies := bufio.NewReader(client)
	wantStatus(t, replies, http.StatusContinue)
	return c, client, replies
}

func wantStatus(t *testing.T, replies *bufio.Reader, want int) {
	t.Helper()
	reply, err := http.ReadResponse(replies, nil)
	check(t, err)
	check(t, reply.Body.Close())
	if reply.StatusCode != want {
		t.Fatalf("got %s, want %d", reply.Status, want)
	}
}

func TestASignalDrainsAServer(t *testing.T) {
	const body = `{"prompt": "a", "max_tokens": 2}`
	c, client, replies := startRequest(t, body)
	c.send(syscall.SIGTERM)
	c.awaitText("stopping")
	_, err := io.WriteString(client, body)
	check(t, err)
	wantStatus(t, replies, http.StatusOK)
	c.wantEnd("exit status 0")
	if strings.Contains(c.output.String(), "sesame") {
		t.Errorf("the key is in the output:\n%s", &c.output)
	}
}

func TestASecondSignalEndsAServer(t *testing.T) {
	c, _, _ := startRequest(t, "{}")
	for !c.hasEnded() {
		c.send(syscall.SIGTERM)
	}
	c.wantEnd("signal: terminated")
}
