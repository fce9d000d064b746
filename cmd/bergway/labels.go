package main

import (
	"github.com/spf13/cobra"

	"github.com/bergway/bergway/internal/report"
)

func labelsCommand() *cobra.Command {
	command := &cobra.Command{Use: "labels", Short: "See what the labels cover, or export them"}
	command.AddCommand(labelsScanCommand(), labelsExportCommand())
	return command
}

func labelsScanCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "scan [WAREHOUSE | NAMESPACE | TABLE]...",
		Short: "Report coverage, unmapped labels and idle rules; exit 1 if a sensitive-looking column has no classification",
	}
	path, asJSON := configFlag(command), jsonFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		line := newProgressLine(command)
		scope, err := scopeOf(args, line)
		if err != nil {
			return err
		}
		service, err := openService(command, *path)
		if err != nil {
			return err
		}
		defer service.Close()
		scan, err := report.ScanLabels(command.Context(), service, scope)
		line.clear()
		if err == nil {
			err = printReport(command, *asJSON, scan)
		}
		if err != nil {
			return err
		}
		return endReport(command, scan.Gaps, len(scan.Suspects) > 0)
	}
	return command
}

func labelsExportCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "export [WAREHOUSE | NAMESPACE | TABLE]...",
		Short:   "Print the labels of every table as a file for labels.files",
		Example: "  bergway labels export > labels.new && mv labels.new labels.yaml",
	}
	path := configFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		line := newProgressLine(command)
		scope, err := scopeOf(args, line)
		if err != nil {
			return err
		}
		service, err := openService(command, *path)
		if err != nil {
			return err
		}
		defer service.Close()
		gaps, err := report.ExportLabels(command.Context(), service, scope, line.before(command.OutOrStdout()))
		if line.clear(); err != nil {
			return err
		}
		return endReport(command, gaps, false)
	}
	return command
}
