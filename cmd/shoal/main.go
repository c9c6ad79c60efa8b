// Command shoal fine-tunes and trains language models. Run it without arguments for help.
package main

import (
	"os"

	"github.com/shoal/shoal/internal/ui/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr)) }
