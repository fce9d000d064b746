package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os/user"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/audit"
	"github.com/bergway/bergway/internal/cache"
	"github.com/bergway/bergway/internal/keys"
	"github.com/bergway/bergway/internal/migrate"
	"github.com/bergway/bergway/internal/model"
	"github.com/bergway/bergway/internal/moves"
)

type migrateFlags struct {
	path, labelFile             string
	route                       config.Route
	apply, force, abort, finish bool
	asJSON                      bool
}

func migrateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "migrate WAREHOUSE.NAMESPACE --to UPSTREAM",
		Short: "Move a namespace to another catalog, and keep its name and its policy",
		Long:  "Register a namespace's tables and views in another catalog, with no data copied.\nWithout --apply it prints the plan and changes nothing.",
		Args:  cobra.ExactArgs(1),
	}
	var f migrateFlags
	path, asJSON, flags := configFlag(command), jsonFlag(command), command.Flags()
	flags.StringVar(&f.route.Upstream, "to", "", "the `upstream` to move to")
	flags.StringVar(&f.route.Catalog, "catalog", "", "that upstream's `name` for the catalog")
	flags.StringVar(&f.route.Prefix, "prefix", "", "the path `prefix`, for a catalog that names none")
	flags.StringVar(&f.labelFile, "labels", "", "the label `file` to write (default WAREHOUSE.NAMESPACE.labels.yaml beside the configuration)")
	flags.BoolVar(&f.apply, "apply", false, "stop writes to the namespace, and register it")
	flags.BoolVar(&f.force, "force", false, "accept the obstacles that are only risks")
	flags.BoolVar(&f.abort, "abort", false, "give up the move, and let the source take writes again")
	flags.BoolVar(&f.finish, "finish", false, "close a move whose route is live, so that its labels may change")
	command.RunE = func(command *cobra.Command, args []string) error {
		f.path, f.asJSON = *path, *asJSON
		levels, err := model.ParseName(args[0])
		switch {
		case err != nil || len(levels) != 2:
			return wrongCallf("%q does not name a top-level namespace: write WAREHOUSE.NAMESPACE", args[0])
		case f.apply && f.abort || f.apply && f.finish || f.abort && f.finish:
			return wrongCallf("give only one of --apply, --abort and --finish")
		case f.route.Upstream == "" && !f.abort && !f.finish:
			return wrongCallf("--to is required")
		}
		f.route.Namespace = levels[1]
		return f.run(command, model.Resource{Warehouse: levels[0], Namespace: levels[1:]})
	}
	return command
}

func (f *migrateFlags) run(command *cobra.Command, namespace model.Resource) (err error) {
	cfg, err := config.Load(f.path)
	if err != nil {
		return err
	}
	logger, changes := quietLogger(command), f.apply || f.abort || f.finish
	options, book := access.Options{Uncached: true, Logger: logger}, moves.Open(cfg.Server.DataDir, nil, nil, logger)
	var ring *keys.Ring
	if changes || cfg.Cache.Redis != nil { // a plan must not even generate a key
		if ring, err = cfg.Keys(); err != nil {
			return err
		}
		cache.RouteClientLogs(logger)
		if options.Cache, err = access.OpenCache(cfg.Cache, ring, logger, nil); err != nil {
			return err
		}
		defer options.Cache.Close()
		book = moves.Open(cfg.Server.DataDir, options.Cache.Redis(), ring, logger)
	}
	service, err := access.New(cfg, options)
	if err != nil {
		return err
	}
	defer service.Close()
	trail := migrate.Trail{Principal: operator(), Policy: cfg.PolicyHash}
	if changes {
		chainKeys := ring.Keys(audit.KeyPurpose)
		if trail.Log, err = audit.Open(audit.Options{Dir: cfg.Audit.Dir, Key: chainKeys[0], PreviousKeys: chainKeys[1:], Logger: logger}); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, trail.Log.Close()) }()
		if err := trail.Log.ArchivePolicy(cfg.PolicyHash, cfg.PolicyText); err != nil {
			return err
		}
	}
	if f.abort || f.finish {
		if err := migrate.End(command.Context(), service, book, trail, namespace, f.finish); err != nil {
			return err
		}
		if f.asJSON {
			return printJSON(command, map[string]any{"namespace": namespace.String(), "ended": true})
		}
		_, err := fmt.Fprintf(command.OutOrStdout(), "The move of %s has ended, and it takes writes where it is routed.\n", namespace)
		return err
	}
	return f.move(command, service, book, trail, namespace)
}

func (f *migrateFlags) move(command *cobra.Command, service *access.Service, book *moves.Book, trail migrate.Trail, namespace model.Resource) error {
	beside := filepath.Join(filepath.Dir(f.path), namespace.Warehouse+"."+url.QueryEscape(f.route.Namespace)+".labels.yaml")
	labelFile, err := filepath.Abs(cmp.Or(f.labelFile, beside))
	if err != nil {
		return err
	}
	migration, err := migrate.New(service, book, namespace.Warehouse, f.route, labelFile)
	if err != nil {
		return err
	}
	line := newProgressLine(command)
	migration.Progress = func(step string, done, total int) { line.printf("%s: %d of %d", step, done, total) }
	var plan *migrate.Plan
	if f.apply {
		plan, err = migration.Apply(command.Context(), trail, f.force)
	} else {
		plan, err = migration.Plan(command.Context())
	}
	line.clear()
	switch {
	case err != nil:
	case f.asJSON:
		err = printJSON(command, plan)
	default:
		err = plan.WriteText(command.OutOrStdout())
	}
	if err == nil && plan.Blocked(f.force) {
		return errFindings
	}
	return err
}

// operator names, for the audit log, the account that runs a command.
func operator() string {
	if account, err := user.Current(); err == nil {
		return "operator:" + account.Username
	}
	return "operator:unknown"
}
