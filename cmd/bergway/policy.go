package main

import (
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/policytest"
	"github.com/bergway/bergway/internal/report"
)

func policyCommand() *cobra.Command {
	command := &cobra.Command{Use: "policy", Short: "Test a policy, or compare two"}
	command.AddCommand(policyTestCommand(), policyDiffCommand())
	return command
}

func policyTestCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "test FILE...",
		Short: "Check the policy against files of tables, callers and expected results, with no upstream",
		Args:  cobra.MinimumNArgs(1),
	}
	path, asJSON := configFlag(command), jsonFlag(command)
	command.RunE = func(command *cobra.Command, files []string) error {
		cfg, err := config.LoadOffline(*path)
		if err != nil {
			return err
		}
		summary, err := policytest.Run(cfg, time.Now(), files...)
		if err == nil {
			err = printReport(command, *asJSON, summary)
		}
		if err == nil && summary.Failed > 0 {
			return errFindings
		}
		return err
	}
	return command
}

func policyDiffCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "diff OLD NEW [WAREHOUSE | NAMESPACE | TABLE]...",
		Short: "Show who gains or loses what between two configuration files; exit 1 if anyone does",
		Args:  cobra.MinimumNArgs(2),
	}
	asJSON := jsonFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		line := newProgressLine(command)
		scope, err := scopeOf(args[2:], line)
		if err != nil {
			return err
		}
		var configs [2]*config.Config
		for i := range configs {
			if configs[i], err = config.Load(args[i]); err != nil {
				return err
			}
		}
		shareDataDir(configs[0], configs[1])
		var services [2]*access.Service
		for i, cfg := range configs {
			if services[i], err = access.New(cfg, access.Options{Logger: quietLogger(command)}); err != nil {
				return err
			}
			defer services[i].Close()
		}
		difference, err := report.Diff(command.Context(), services[0], services[1], scope)
		line.clear()
		if err == nil {
			err = printReport(command, *asJSON, difference)
		}
		if err != nil {
			return err
		}
		return endReport(command, difference.Gaps, len(difference.Changes) > 0)
	}
	return command
}

// shareDataDir lets a copy of the configuration in another folder see the same local catalogs.
func shareDataDir(a, b *config.Config) {
	hasCatalogs := func(cfg *config.Config) bool {
		_, err := os.Stat(filepath.Join(cfg.Server.DataDir, "catalogs"))
		return err == nil
	}
	switch {
	case !hasCatalogs(a):
		a.Server.DataDir = b.Server.DataDir
	case !hasCatalogs(b):
		b.Server.DataDir = a.Server.DataDir
	}
}
