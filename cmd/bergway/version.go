package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

type versionReport struct {
	Version string `json:"version"`
	Commit  string `json:"commit"`
	Go      string `json:"go"`
}

// buildVersion reads what the Go tool recorded. `go run` and -buildvcs=false record no commit.
func buildVersion() versionReport {
	report := versionReport{Version: "devel", Commit: "unknown", Go: runtime.Version()}
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return report
	}
	if info.Main.Version != "" && info.Main.Version != "(devel)" {
		report.Version = info.Main.Version
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			report.Commit = setting.Value
		}
	}
	return report
}

func versionCommand() *cobra.Command {
	command := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	asJSON := jsonFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		report := buildVersion()
		if *asJSON {
			return printJSON(command, report)
		}
		_, err := fmt.Fprintf(command.OutOrStdout(), "bergway %s (commit %s, %s)\n", report.Version, report.Commit, report.Go)
		return err
	}
	return command
}
