// Command standin serves one stand-in catalog on loopback, for suites that are not written in Go.
//
//	standin SETUP.json
//
// It prints one line of JSON, with the entries of bergway.yaml that reach the catalog, and serves
// until it is killed. The fields of setup are what the file may hold.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/bergway/bergway/test/standin"
)

type setup struct {
	Flavour standin.Flavour `json:"flavour"`
	// Login replaces the flavour's kind of login.
	Login string `json:"login"`
	// Location is where tables go, and Config is in every load reply.
	Location string            `json:"location"`
	Config   map[string]string `json:"config"`
	// Credentials are the FileIO properties that it vends.
	Credentials map[string]string `json:"credentials"`
	// Tags turns the vendor's tag API on. A table may be tagged before it exists.
	Tags []struct{ Table, Column, Key, Value string } `json:"tags"`
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "standin:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 1 {
		return errors.New("usage: standin SETUP.json")
	}
	text, err := os.ReadFile(args[0])
	if err != nil {
		return err
	}
	var s setup
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&s); err != nil {
		return fmt.Errorf("%s: %w", args[0], err)
	}
	if !slices.Contains(standin.Flavours(), s.Flavour) {
		return fmt.Errorf("the flavour must be one of %v", standin.Flavours())
	}
	var options []standin.Option
	if s.Login != "" {
		options = append(options, standin.WithLogin(s.Login))
	}
	server := standin.New(s.Flavour, options...)
	defer server.Close()
	if s.Location != "" {
		server.SetStorage(s.Location, s.Config)
	}
	server.SetCredentials(s.Credentials, nil)
	if s.Tags != nil {
		tags := standin.ServeTags(server)
		for _, tag := range s.Tags {
			tags.OnColumn(tag.Table, tag.Column, tag.Key, tag.Value)
		}
	}
	stopped, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := json.NewEncoder(os.Stdout).Encode(map[string]any{"upstream": server.Upstream(), "catalog": server.Name}); err != nil {
		return err
	}
	<-stopped.Done()
	return nil
}
