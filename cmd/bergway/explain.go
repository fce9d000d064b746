package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/report"
)

func explainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "explain --as SUBJECT TABLE",
		Short:   "Show what a caller gets of a table, and which rules decide it",
		Example: "  bergway explain --as client:reports sales.crm.customers\n  bergway explain --as user:ann --group analysts --attribute regions=EU sales.crm.customers",
		Args:    cobra.ExactArgs(1),
	}
	path, asJSON, readClaims := configFlag(command), jsonFlag(command), claimFlags(command)
	subject := command.Flags().String("as", "", "the `subject`: client:ID, user:NAME, group:NAME or everyone")
	command.RunE = func(command *cobra.Command, args []string) error {
		if *subject == "" {
			return wrongCallf("--as is required")
		}
		table, err := model.ParseTable(args[0])
		if err != nil {
			return wrongCall{err}
		}
		claims, err := readClaims()
		if err != nil {
			return err
		}
		service, err := openService(command, *path)
		if err != nil {
			return err
		}
		defer service.Close()
		subjects, err := report.NewSubjects(service.Config())
		if err != nil {
			return err
		}
		lookup := subjects.Typical
		if strings.HasPrefix(*subject, "user:") { // One person is explained exactly as described.
			lookup = subjects.Lookup
		}
		caller, err := lookup(*subject, claims)
		if err != nil {
			return wrongCall{err}
		}
		explanation, err := report.Explain(command.Context(), service, caller, table)
		if err != nil {
			return err
		}
		return printReport(command, *asJSON, explanation)
	}
	return command
}
