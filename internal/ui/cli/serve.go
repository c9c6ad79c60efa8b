package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/shoal/shoal/internal/base/textfile"
	"github.com/shoal/shoal/internal/base/units"
	"github.com/shoal/shoal/internal/ui/console"
	"github.com/shoal/shoal/internal/ui/server"
	"github.com/shoal/shoal/train"
)

const (
	serveVerb   = "serve"
	keyVariable = "SHOAL_API_KEY"
	maxKeyBytes = 4 << 10
	maxQueue    = 1 << 16
)

// serving is the flags of that verb.
type serving struct {
	loader
	server.Options
	host, keyFile string
	port          uint16
}

func newServe() *cobra.Command {
	cmd := &cobra.Command{
		Use:   serveVerb + " MODEL_OR_CONFIG",
		Short: "Serve a model through OpenAI's API",
		Long:  "Answer requests to /v1/chat/completions and /v1/completions, many at a time.\n" + modelHelp,
		Example: `  shoal serve finetune.yml
  shoal serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8080
  shoal serve out/finetune --host 0.0.0.0 --api-key-file key.txt`,
	}
	s, flags := &serving{}, cmd.Flags()
	flags.Uint16Var(&s.port, "port", 8000, "The port to listen on. 0 picks a free one.")
	flags.StringVar(&s.host, "host", "127.0.0.1", "The IP address to listen on. Any but loopback needs an API key.")
	flags.StringVar(&s.keyFile, "api-key-file", "", "A file with the key that clients must give. The default is $"+keyVariable+".")
	flags.StringVar(&s.Name, "name", "", "The model's id in the API. The default is the name of its config, folder or repository.")
	flags.IntVar(&s.which.Queue, "queue", 256, "How many answers may wait for their turn. Further requests get status 429.")
	flags.DurationVar(&s.Drain, "drain", 25*time.Second, "How long the requests in progress may go on after Ctrl-C or SIGTERM.")
	s.addFlags(cmd, "")
	return readModel(cmd, func(model source, options train.Options) error { return s.run(cmd, model, options) })
}

func (s *serving) run(cmd *cobra.Command, model source, options train.Options) (err error) {
	ctx := cmd.Context()
	listener, err := s.listen() // before the model is loaded, which may take minutes
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }() // It is closed already if it was served on.
	g, err := train.OpenGenerator(ctx, model.name, model.overrides, options, s.batched())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.Close()) }()
	s.Name, s.Log = cmp.Or(s.Name, servedName(model.name)), console.Escaping(cmd.ErrOrStderr())
	limits := g.Limits()
	err = say(cmd, "Serving %s at http://%v/v1, %s at a time, with a context of %d tokens and a cache of %d",
		s.Name, listener.Addr(), units.Plural(limits.Sequences, "answer"), limits.ContextLength, limits.CacheTokens)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() {
		options.Notice(fmt.Sprintf("stopping; requests in progress have %v to finish, and another signal stops at once", s.Drain))
	})()
	return server.Serve(ctx, listener, g, s.Options)
}

// listen checks the flags, reads the key and opens the port.
func (s *serving) listen() (_ net.Listener, err error) {
	switch {
	case s.which.Queue < 1 || s.which.Queue > maxQueue:
		return nil, fmt.Errorf("--queue: %d is not between 1 and %d", s.which.Queue, maxQueue)
	case s.Drain < 0:
		return nil, fmt.Errorf("--drain: %v is negative; give a time such as 30s", s.Drain)
	}
	s.Key, err = readKey(s.keyFile)
	if err != nil {
		return nil, err
	}
	address, err := server.Address(s.host, s.port, s.Key)
	if errors.Is(err, server.ErrNeedsKey) {
		err = fmt.Errorf("%w; put one in $%s, or give --api-key-file", err, keyVariable)
	}
	if err != nil {
		return nil, fmt.Errorf("--host: %w", err)
	}
	listener, err := net.Listen("tcp", address.String())
	if err != nil {
		return nil, fmt.Errorf("%w; choose another --port or --host", err)
	}
	return listener, nil
}

// readKey returns the key in a file, or else in the environment, or else "". No error shows any of it.
func readKey(file string) (string, error) {
	origin := "$" + keyVariable
	key, given := os.LookupEnv(keyVariable)
	if file != "" {
		text, err := textfile.Read(file, maxKeyBytes)
		if err != nil { // The error has the flag's value, which may be the key itself by mistake.
			return "", fmt.Errorf("--api-key-file: it does not name a text file of up to %s that can be read", units.Bytes(maxKeyBytes))
		}
		origin, key, given = "--api-key-file", string(text), true
	}
	key = strings.TrimSpace(key)
	if given && key == "" || strings.ContainsFunc(key, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return "", fmt.Errorf("%s: the key must be one word of ASCII letters, digits and punctuation", origin)
	}
	return key, nil
}

// servedName leaves out the folders of a local path, which are no business of a client's.
func servedName(model string) string {
	info, err := os.Stat(model)
	if err != nil {
		return model
	}
	path, _ := filepath.Abs(model) // so that "." has a name
	name := filepath.Base(cmp.Or(path, model))
	if info.IsDir() {
		return name
	}
	return strings.TrimSuffix(name, filepath.Ext(name))
}
