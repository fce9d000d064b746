package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/auth"
	"github.com/bergway/bergway/internal/masked"
	"github.com/bergway/bergway/internal/model"
)

func maskedWarmCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "warm TABLE...", Short: "Rewrite a table's files ahead of the first read", Args: cobra.MinimumNArgs(1),
	}
	path, asJSON := configFlag(command), jsonFlag(command)
	subjects := command.Flags().StringArray("as", nil, "warm for this `subject` (default: every known caller who gets the table masked)")
	var which masked.Snapshots
	command.Flags().Int64Var(&which.ID, "snapshot", 0, "warm the snapshot with this `id` (default: the current one)")
	command.Flags().BoolVar(&which.All, "all-snapshots", false, "warm every snapshot")
	command.MarkFlagsMutuallyExclusive("snapshot", "all-snapshots")
	command.RunE = func(command *cobra.Command, args []string) error {
		names := make([]model.Resource, len(args))
		for i, arg := range args {
			var err error
			if names[i], err = model.ParseTable(arg); err != nil {
				return wrongCall{err}
			}
		}
		svc, err := openService(command, *path)
		if err != nil {
			return err
		}
		defer svc.Close()
		callers, err := callersToWarm(svc.Config(), *subjects)
		if err != nil {
			return err
		}
		tables, err := openMasked(command, svc)
		if err != nil {
			return err
		}
		defer tables.Close()

		results := []masked.Warmed{}
		var failures []error
		for _, name := range names {
			warmed, err := tables.Warm(command.Context(), svc, name, callers, which, showWarming(command))
			if results = append(results, warmed...); err != nil {
				failures = append(failures, fmt.Errorf("%s: %w", name, err))
			}
		}
		if *asJSON {
			return errors.Join(append(failures, printJSON(command, results))...)
		}
		for _, w := range results {
			_, err := fmt.Fprintf(command.OutOrStdout(), "%s as %s, snapshot %d: %d files rewritten (%s), %d reused\n",
				w.Table, w.Subject, w.SnapshotID, w.Rewritten, humanize.IBytes(uint64(w.Done)), w.Reused)
			failures = append(failures, err)
		}
		return errors.Join(failures...)
	}
	return command
}

func callersToWarm(cfg *config.Config, subjects []string) ([]*model.Caller, error) {
	ring, err := cfg.Keys()
	if err != nil {
		return nil, err
	}
	known, err := auth.New(cfg, ring, auth.NewThrottle())
	if err != nil {
		return nil, err
	}
	if len(subjects) == 0 {
		return known.Known(), nil
	}
	callers := make([]*model.Caller, len(subjects))
	for i, subject := range subjects {
		if callers[i], err = known.Lookup(subject); err != nil {
			return nil, err
		}
	}
	return callers, nil
}

// showWarming keeps one line of a terminal up to date, and clears it at the end.
func showWarming(command *cobra.Command) func(masked.Warmed) {
	terminal, ok := command.ErrOrStderr().(*os.File)
	if !ok || !term.IsTerminal(int(terminal.Fd())) {
		return func(masked.Warmed) {}
	}
	return func(w masked.Warmed) {
		command.PrintErr("\r\033[K")
		if done := w.Reused + w.Rewritten; done < w.Files {
			command.PrintErrf("%s: %d of %d files, %s of %s", w.Table, done, w.Files, humanize.IBytes(uint64(w.Done)), humanize.IBytes(uint64(w.Bytes)))
		}
	}
}
