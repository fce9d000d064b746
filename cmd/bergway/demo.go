package main

import (
	"errors"
	"os/signal"

	"github.com/spf13/cobra"

	"github.com/bergway/bergway/internal/daemon"
	"github.com/bergway/bergway/internal/demo"
)

func demoCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "demo",
		Short: "Serve two sample catalogs, and show what an engineer and an analyst each see",
		Args:  cobra.NoArgs,
	}
	dir := command.Flags().String("dir", "bergway-demo", "the `folder` for the configuration and the data")
	listen := command.Flags().String("listen", "", "the catalog's `address` (default 127.0.0.1:8181)")
	adminListen := command.Flags().String("admin-listen", "", "the `address` for metrics (default 127.0.0.1:8182)")
	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx := command.Context()
		path, err := demo.WriteConfig(*dir, *listen, *adminListen)
		if err != nil {
			return err
		}
		hangups := notifyHangups()
		defer signal.Stop(hangups)
		running, err := daemon.Start(ctx, daemon.Options{
			Path: path, Listen: *listen, AdminListen: *adminListen, Version: buildVersion().Version, Logger: quietLogger(command),
		})
		if err != nil {
			return err
		}
		if err := demo.Tour(ctx, command.OutOrStdout(), running, path); err != nil {
			return errors.Join(err, running.Stop())
		}
		return running.Run(ctx, hangups)
	}
	return command
}
