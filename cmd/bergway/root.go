package main

import (
	"encoding/json"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
)

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "bergway",
		Short:         "One Iceberg REST endpoint, one policy and one audit trail for all your catalogs",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(
		demoCommand(),
		serveCommand(),
		checkCommand(),
		explainCommand(),
		accessCommand(),
		policyCommand(),
		labelsCommand(),
		maskedCommand(),
		migrateCommand(),
		auditCommand(),
		secretCommand(),
		versionCommand(),
	)
	return root
}

// configFlag adds --config, and returns where its value will be.
func configFlag(command *cobra.Command) *string {
	return command.Flags().String("config", "bergway.yaml", "the configuration `file`")
}

// jsonFlag adds --json, and returns where its value will be.
func jsonFlag(command *cobra.Command) *bool {
	return command.Flags().Bool("json", false, "report as JSON")
}

func printJSON(command *cobra.Command, value any) error {
	encoder := json.NewEncoder(command.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// quietLogger is for a command whose output is its report: only warnings and errors show.
func quietLogger(command *cobra.Command) *slog.Logger {
	return slog.New(slog.NewTextHandler(command.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
}

// openService gives a command the warehouses of a configuration file. The caller closes it.
func openService(command *cobra.Command, path string) (*access.Service, error) {
	cfg, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	return access.New(cfg, access.Options{Logger: quietLogger(command)})
}
