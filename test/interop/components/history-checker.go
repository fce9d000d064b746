//go:build ignore

// Command history-checker reads, as JSON, the calls that were made on two table names, and
// prints the reads that no order of the changes explains.
//
// Each read is checked alone with all the changes. A read must see every change that was
// answered before it began, but two reads that overlap one change need not agree on it.
package main

import (
	"encoding/json"
	"log"
	"os"
	"slices"

	"github.com/anishathalye/porcupine"
)

// A catalog has the value of the table under each name, or "" where there is none.
type catalog [2]string

type call struct {
	Kind string `json:"kind"`
	Name int    `json:"name"`
	// Value is what a create or a commit wrote, or what a read saw.
	Value string `json:"value"`
	Began int64  `json:"began"`
	Ended int64  `json:"ended"`
}

func step(state, input, _ any) (bool, any) {
	tables, c := state.(catalog), input.(call)
	here, other := tables[c.Name], tables[1-c.Name]
	switch c.Kind {
	case "load":
		return here == c.Value, tables
	case "list":
		return (here == "") == (c.Value == ""), tables
	case "create":
		tables[c.Name] = c.Value
		return here == "", tables
	case "commit", "drop":
		tables[c.Name] = c.Value
		return here != "", tables
	case "rename":
		tables[c.Name], tables[1-c.Name] = "", here
		return here != "" && other == "", tables
	}
	return false, tables
}

func main() {
	var calls []call
	if err := json.NewDecoder(os.Stdin).Decode(&calls); err != nil {
		log.Fatal(err)
	}
	var changes, reads []porcupine.Operation
	for _, c := range calls {
		operation := porcupine.Operation{Input: c, Call: c.Began, Return: c.Ended}
		if c.Kind == "load" || c.Kind == "list" {
			reads = append(reads, operation)
		} else {
			changes = append(changes, operation)
		}
	}
	model := porcupine.Model{Init: func() any { return catalog{} }, Step: step}
	if !porcupine.CheckOperations(model, changes) {
		log.Fatal("the changes themselves fit no order")
	}
	stale := []any{}
	for _, read := range reads {
		if !porcupine.CheckOperations(model, append(slices.Clip(changes), read)) {
			stale = append(stale, read.Input)
		}
	}
	if err := json.NewEncoder(os.Stdout).Encode(stale); err != nil {
		log.Fatal(err)
	}
}
