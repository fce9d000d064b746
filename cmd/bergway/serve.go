package main

import (
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/bergway/bergway/internal/cache"
	"github.com/bergway/bergway/internal/daemon"
	"github.com/bergway/bergway/internal/telemetry"
)

func serveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway",
		Long:  "Run the gateway. It reloads on SIGHUP or when a file of the configuration changes, and stops on SIGTERM.",
		Args:  cobra.NoArgs,
	}
	path := configFlag(command)
	level := command.Flags().String("log-level", "info", "debug, info, warn or error")
	format := command.Flags().String("log-format", "text", "text or json")
	command.RunE = func(command *cobra.Command, _ []string) error {
		logger, err := serverLogger(command, *level, *format)
		if err != nil {
			return err
		}
		cache.RouteClientLogs(logger)
		hangups := notifyHangups()
		defer signal.Stop(hangups)
		running, err := daemon.Start(command.Context(), daemon.Options{Path: *path, Version: buildVersion().Version, Logger: logger})
		if err != nil {
			return err
		}
		return running.Run(command.Context(), hangups)
	}
	return command
}

func notifyHangups() chan os.Signal {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	return hangups
}

func serverLogger(command *cobra.Command, levelName, format string) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(levelName)); err != nil {
		return nil, wrongCallf("--log-level must be debug, info, warn or error")
	}
	options := &slog.HandlerOptions{Level: level}
	switch format {
	case "text":
		return slog.New(telemetry.LogHandler(slog.NewTextHandler(command.ErrOrStderr(), options))), nil
	case "json":
		return slog.New(telemetry.LogHandler(slog.NewJSONHandler(command.ErrOrStderr(), options))), nil
	}
	return nil, wrongCallf("--log-format must be text or json")
}
