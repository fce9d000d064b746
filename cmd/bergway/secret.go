package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/bergway/bergway/internal/auth"
)

func secretCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "secret",
		Short: "Make a random secret, for server.secret_key or for a client",
		Long: "Print a random secret. With --hash, print its hash too: give the secret to the client,\n" +
			"and put the hash in the configuration as secret_hash.",
		Args: cobra.NoArgs,
	}
	withHash, asJSON := command.Flags().Bool("hash", false, "also print the value for secret_hash"), jsonFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		switch secret := auth.NewSecret(); {
		case *asJSON:
			err = printJSON(command, map[string]string{"secret": secret, "secret_hash": auth.HashSecret(secret)})
		case *withHash:
			_, err = fmt.Fprintf(command.OutOrStdout(), "secret: %s\nsecret_hash: %s\n", secret, auth.HashSecret(secret))
		default:
			_, err = fmt.Fprintln(command.OutOrStdout(), secret)
		}
		return err
	}
	return command
}
