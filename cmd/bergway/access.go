package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/bergway/bergway/internal/report"
)

func accessCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "access [WAREHOUSE | NAMESPACE | TABLE]...",
		Short:   "List who can read what, raw or masked",
		Example: "  bergway access sales.crm.customers\n  bergway access --classification pii --csv\n  bergway access --as group:analysts",
	}
	path, asJSON, readClaims := configFlag(command), jsonFlag(command), claimFlags(command)
	asCSV := command.Flags().Bool("csv", false, "report as CSV, with a line for each subject and column")
	as := command.Flags().StringArray("as", nil, "only this `subject` (repeatable; default: all that the configuration names)")
	classification := command.Flags().String("classification", "", "only the columns and tables that carry this `classification`")
	command.RunE = func(command *cobra.Command, args []string) error {
		line := newProgressLine(command)
		scope, err := scopeOf(args, line)
		if err != nil {
			return err
		}
		claims, err := readClaims()
		switch {
		case err != nil:
			return err
		case *asJSON && *asCSV:
			return wrongCallf("choose one of --json and --csv")
		case len(*as) == 0 && (claims.Groups != nil || len(claims.Attributes) > 0):
			return wrongCallf("--group and --attribute need --as")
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
		if len(*as) == 0 {
			*as = subjects.All()
		}
		question := report.Question{Scope: scope, Classification: strings.ToLower(*classification)}
		for _, subject := range *as {
			caller, err := subjects.Typical(subject, claims)
			if err != nil {
				return wrongCall{err}
			}
			question.Callers = append(question.Callers, caller)
		}

		format := report.AccessText
		if *asJSON {
			format = report.AccessJSON
		} else if *asCSV {
			format = report.AccessCSV
		}
		out := format(line.before(command.OutOrStdout()))
		gaps, err := report.Access(command.Context(), service, question, out.Add)
		line.clear()
		if err == nil {
			err = out.End(gaps)
		}
		if err != nil {
			return err
		}
		return endReport(command, gaps, false)
	}
	return command
}
