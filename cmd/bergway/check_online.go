package main

import (
	"github.com/spf13/cobra"

	"github.com/bergway/bergway/config"
	"github.com/bergway/bergway/internal/access"
	"github.com/bergway/bergway/internal/checkup"
	"github.com/bergway/bergway/internal/model"
)

// onlineCheck holds the flags with which check calls the upstreams.
type onlineCheck struct {
	on     bool
	tables tableList
}

func onlineFlags(command *cobra.Command) *onlineCheck {
	var c onlineCheck
	command.Flags().BoolVar(&c.on, "online", false, "also try each upstream's login, listing, load and label sources")
	command.Flags().Var(&c.tables, "table", "try this warehouse.namespace.table, not the first that is listed; implies --online, and may be repeated")
	return &c
}

func (c *onlineCheck) wanted() bool { return c.on || len(c.tables) > 0 }

func (c *onlineCheck) run(command *cobra.Command, cfg *config.Config) ([]checkup.Result, error) {
	service, err := access.New(cfg, access.Options{Logger: quietLogger(command)})
	if err != nil {
		return nil, err
	}
	defer service.Close()
	return checkup.Run(command.Context(), service, c.tables), nil
}

// tableList is a flag that takes a table's dotted name each time it is given.
type tableList []model.Resource

func (l *tableList) Set(name string) error {
	table, err := model.ParseTable(name)
	*l = append(*l, table)
	return err
}

func (*tableList) String() string { return "" }
func (*tableList) Type() string   { return "name" }
