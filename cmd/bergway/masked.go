package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/auth"
	"github.com/bergway/bergway/internal/masked"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/s3api"
)

func maskedCommand() *cobra.Command {
	command := &cobra.Command{Use: "masked", Short: "Build, remove and give access to the files of masked tables"}
	command.AddCommand(maskedWarmCommand(), maskedPurgeCommand(), maskedKeysCommand())
	return command
}

// openMasked gives a command the stores of a service's configuration. The caller closes it.
func openMasked(command *cobra.Command, svc *access.Service) (*masked.Service, error) {
	ring, err := svc.Config().Keys()
	if err != nil {
		return nil, err
	}
	tables := masked.New(masked.Options{Logger: quietLogger(command)})
	tables.Configure(svc.Config(), ring)
	return tables, nil
}

func maskedPurgeCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "purge TABLE | --all", Short: "Remove a table's masked files from every store, in use or not", Args: cobra.MaximumNArgs(1),
	}
	path, asJSON := configFlag(command), jsonFlag(command)
	all := command.Flags().Bool("all", false, "remove the masked files of all tables")
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		var table model.Resource
		if *all == (len(args) == 1) {
			return wrongCallf("name one table, or give --all")
		} else if !*all {
			if table, err = model.ParseTable(args[0]); err != nil {
				return wrongCall{err}
			}
		}
		svc, err := openService(command, *path)
		if err != nil {
			return err
		}
		defer svc.Close()
		tables, err := openMasked(command, svc)
		if err != nil {
			return err
		}
		defer tables.Close()

		var uuid string
		if !*all {
			if object, err := svc.Describe(command.Context(), model.KindTable, table); err == nil {
				uuid = object.Table.UUID
			} else {
				command.PrintErrf("warning: going by the name alone, since the table could not be loaded: %v\n", err)
			}
		}
		removed, err := tables.Purge(command.Context(), table, uuid)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(command, removed)
		}
		_, err = fmt.Fprintf(command.OutOrStdout(), "removed %d files (%s)\n", removed.Files, humanize.IBytes(uint64(removed.Bytes)))
		return err
	}
	return command
}

func maskedKeysCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "keys CLIENT", Short: "Print standing S3 keys, for an engine that takes no vended ones", Args: cobra.ExactArgs(1),
	}
	path, asJSON := configFlag(command), jsonFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		cfg, err := config.Load(*path)
		if err != nil {
			return err
		}
		ring, err := cfg.Keys()
		if err != nil {
			return err
		}
		callers, err := auth.New(cfg, ring, auth.NewThrottle())
		if err != nil {
			return err
		}
		caller, err := callers.Lookup("client:" + strings.TrimPrefix(args[0], "client:"))
		if err != nil {
			return err
		}
		scheme := "http://"
		if cfg.Server.TLS != nil {
			scheme = "https://"
		}
		endpoint := cmp.Or(cfg.Server.PublicURL, scheme+cfg.Server.Listen)
		id, secret := s3api.NewKeys(ring).Standing(caller.Ticket, endpoint)
		settings := map[string]string{
			"s3.endpoint": endpoint, "s3.region": s3api.Region, "s3.path-style-access": "true",
			"s3.access-key-id": id, "s3.secret-access-key": secret.Reveal(),
		}
		if *asJSON {
			return printJSON(command, settings)
		}
		for _, key := range []string{"s3.endpoint", "s3.region", "s3.path-style-access", "s3.access-key-id", "s3.secret-access-key"} {
			if _, err := fmt.Fprintf(command.OutOrStdout(), "%s=%s\n", key, settings[key]); err != nil {
				return err
			}
		}
		return nil
	}
	return command
}
