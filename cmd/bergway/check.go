package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/auth"
	"github.com/bergway/bergway/internal/checkup"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/moves"
	"github.com/bergway/bergway/internal/yamlfile"
)

// checkReport is the JSON form of what check found.
type checkReport struct {
	OK       bool             `json:"ok"`
	Errors   []model.Problem  `json:"errors"`
	Warnings []model.Problem  `json:"warnings"`
	Online   []checkup.Result `json:"online,omitempty"`
}

func checkCommand() *cobra.Command {
	command := &cobra.Command{Use: "check", Short: "Check a configuration without serving it", Args: cobra.NoArgs}
	path, asJSON := configFlag(command), jsonFlag(command)
	online := onlineFlags(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		report := checkReport{Errors: []model.Problem{}, Warnings: []model.Problem{}}
		cfg, err := config.Load(*path)
		if err == nil {
			report.Warnings = append(append(report.Warnings, cfg.Warnings...), cfg.Policy.Expired(time.Now())...)
			if err = checkCredentials(cfg); err != nil {
				err = model.Position{File: *path}.Problemf("%v", err)
			} else {
				err = moves.Open(cfg.Server.DataDir, nil, nil, quietLogger(command)).CheckRoutes(command.Context(), cfg)
			}
		}
		if report.OK = err == nil; !report.OK {
			report.Errors = yamlfile.Problems(err)
		}
		if report.OK && online.wanted() {
			if report.Online, err = online.run(command, cfg); err != nil {
				return err
			}
			report.OK = checkup.Passed(report.Online)
		}
		if *asJSON {
			err = printJSON(command, report)
		} else {
			err = printCheck(command, *path, cfg, report)
		}
		if err == nil && !report.OK {
			return errFindings
		}
		return err
	}
	return command
}

// checkCredentials reads the hashes and certificates that serve would, and writes nothing.
func checkCredentials(cfg *config.Config) error {
	if _, err := auth.New(cfg, keys.NewRing(model.Secret(auth.NewSecret())), auth.NewThrottle()); err != nil {
		return err
	}
	if cfg.Server.TLS == nil {
		return nil
	}
	_, err := auth.ServerTLS(cfg.Server.TLS)
	return err
}

func printCheck(command *cobra.Command, path string, cfg *config.Config, report checkReport) error {
	for _, problem := range report.Errors {
		command.PrintErrln(problem)
	}
	for _, warning := range report.Warnings {
		command.PrintErrf("%s: warning: %s\n", warning.At, warning.Message)
	}
	if len(report.Errors) > 0 {
		return nil
	}
	_, err := fmt.Fprintf(command.OutOrStdout(), "%s is valid (upstreams: %d, warehouses: %d, policy: %s)\n",
		path, len(cfg.Upstreams), len(cfg.Warehouses), cfg.PolicyHash)
	if err != nil {
		return err
	}
	return checkup.Print(command.OutOrStdout(), report.Online)
}
