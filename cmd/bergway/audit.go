package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/policy"
	"github.com/bergway/bergway/internal/report"
)

func auditCommand() *cobra.Command {
	command := &cobra.Command{Use: "audit", Short: "Verify and search the audit log"}
	command.AddCommand(auditVerifyCommand(), auditSearchCommand())
	return command
}

func dirsFlag(command *cobra.Command) *[]string {
	return command.Flags().StringArray("dir", nil, "an audit `folder`, once for each replica's (default audit.dir)")
}

func auditVerifyCommand() *cobra.Command {
	command := &cobra.Command{Use: "verify", Short: "Show that no record was edited, removed or reordered", Args: cobra.NoArgs}
	path, asJSON, dirs := configFlag(command), jsonFlag(command), dirsFlag(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		cfg, err := config.Load(*path)
		if err != nil {
			return err
		}
		ring, err := cfg.Keys()
		if err != nil {
			return err
		}
		if len(*dirs) == 0 {
			*dirs = []string{cfg.Audit.Dir}
		}
		total := audit.Report{Chains: []audit.Chain{}, Findings: []*audit.Finding{}}
		for _, dir := range *dirs {
			checked, err := audit.Verify(dir, ring.Keys(audit.KeyPurpose))
			if _, found := errors.AsType[*audit.Finding](err); err != nil && !found {
				return err
			}
			total.Records += checked.Records
			total.Chains, total.Findings = append(total.Chains, checked.Chains...), append(total.Findings, checked.Findings...)
		}
		if *asJSON {
			err = printJSON(command, total)
		} else {
			_, err = fmt.Fprint(command.OutOrStdout(), describeChains(total))
		}
		if err == nil && len(total.Findings) > 0 {
			return errFindings
		}
		return err
	}
	return command
}

func describeChains(checked audit.Report) string {
	var text strings.Builder
	for _, chain := range checked.Chains {
		fmt.Fprintf(&text, "replica %s: %d records whole, ending at seq %d with mac %s\n", chain.Replica, chain.Records, chain.LastSeq, chain.LastMAC)
		if chain.Torn {
			text.WriteString("  its last line is incomplete, as after a crash\n")
		}
	}
	for _, finding := range checked.Findings {
		text.WriteString(report.Printable(finding.Error()) + "\n")
	}
	if len(checked.Findings) == 0 {
		fmt.Fprintf(&text, "The log verifies: %d records.\n", checked.Records)
	}
	return text.String()
}

func auditSearchCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "search", Short: "Find records, over the logs of one replica or several", Args: cobra.NoArgs,
		Example: "  bergway audit search --classification pii.card --exposure raw --since 30d",
	}
	path, asJSON, dirs, flags := configFlag(command), jsonFlag(command), dirsFlag(command), command.Flags()
	var filter report.AuditFilter
	asCSV := flags.Bool("csv", false, "report as CSV")
	since := flags.String("since", "", "from this `time`: a UTC date, an RFC 3339 time, or an age such as 30d or 12h")
	until := flags.String("until", "", "up to, and without, this `time`")
	resource := flags.String("resource", "", "a `pattern` such as sales.retail.*")
	flags.StringVar(&filter.Caller, "caller", "", "a `subject`: client:ID, user:NAME or group:NAME")
	flags.StringVar(&filter.Operation, "operation", "", "an `operation` such as loadTable")
	flags.StringVar(&filter.Decision, "decision", "", "allow or deny")
	flags.StringVar(&filter.Classification, "classification", "", "a `classification`, and those below it")
	flags.StringVar(&filter.Exposure, "exposure", "", "raw or masked")
	command.RunE = func(command *cobra.Command, _ []string) error {
		var sinceErr, untilErr error
		filter.Since, sinceErr = parseMoment("--since", *since)
		filter.Until, untilErr = parseMoment("--until", *until)
		switch {
		case sinceErr != nil || untilErr != nil:
			return errors.Join(sinceErr, untilErr)
		case !slices.Contains([]string{"", "allow", "deny"}, filter.Decision):
			return wrongCallf("--decision must be allow or deny")
		case !slices.Contains([]string{"", policy.Raw, policy.Masked}, filter.Exposure):
			return wrongCallf("--exposure must be raw or masked")
		case filter.Caller != "" && !strings.Contains(filter.Caller, ":"):
			return wrongCallf("--caller must be a subject, such as client:%s or user:%[1]s", filter.Caller)
		case *asJSON && *asCSV:
			return wrongCallf("give only one of --json and --csv")
		case *resource != "":
			pattern, err := policy.ParsePattern(*resource)
			if err != nil {
				return wrongCallf("--resource: %v", err)
			}
			filter.Resource = &pattern
		}
		if len(*dirs) == 0 {
			cfg, err := config.Load(*path)
			if err != nil {
				return err
			}
			*dirs = []string{cfg.Audit.Dir}
		}
		switch records := report.Records(audit.Search(command.Context(), *dirs, filter.Query())); {
		case *asJSON:
			return records.WriteJSON(command.OutOrStdout())
		case *asCSV:
			return records.WriteCSV(command.OutOrStdout())
		default:
			return records.WriteText(command.OutOrStdout())
		}
	}
	return command
}

func parseMoment(flag, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if moment, err := time.Parse(layout, text); err == nil {
			return moment, nil
		}
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return time.Now().AddDate(0, 0, -int(days)), nil
	}
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return time.Now().Add(-age), nil
	}
	return time.Time{}, wrongCallf("%s must be a date such as 2026-11-01, an RFC 3339 time, or an age such as 30d", flag)
}
