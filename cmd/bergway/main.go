// Command bergway is a federation gateway for Apache Iceberg catalogs.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// The exit codes.
const (
	exitFailure   = 1
	exitWrongCall = 2
)

// errFindings ends a command that has already printed what it found.
var errFindings = errors.New("findings")

// A wrongCall is a fault in the command line rather than in what it asked for.
type wrongCall struct{ error }

func wrongCallf(format string, args ...any) error { return wrongCall{fmt.Errorf(format, args...)} }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	// Cobra checks commands, flags and arguments before any RunE, so an error before that is a wrong call.
	accepted := false
	onRun(root, func() { accepted = true })

	command, err := root.ExecuteContextC(ctx)
	_, wrong := errors.AsType[wrongCall](err)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errFindings):
		return exitFailure
	case wrong || !accepted:
		_, _ = fmt.Fprintf(stderr, "bergway: %v\nRun '%s --help' for usage.\n", err, command.CommandPath())
		return exitWrongCall
	}
	_, _ = fmt.Fprintln(stderr, err)
	return exitFailure
}

// onRun has every command call hook as it starts. A group of commands refuses to run by itself.
func onRun(command *cobra.Command, hook func()) {
	body := command.RunE
	if body == nil && command.HasParent() {
		body = func(group *cobra.Command, args []string) error {
			if len(args) > 0 {
				return wrongCallf("unknown command %q for %q", args[0], group.CommandPath())
			}
			return wrongCallf("%q needs a subcommand", group.CommandPath())
		}
	}
	if body != nil {
		command.RunE = func(c *cobra.Command, args []string) error {
			hook()
			return body(c, args)
		}
	}
	for _, child := range command.Commands() {
		onRun(child, hook)
	}
}
