// Package model holds the vocabulary that every other package shares: names,
// callers, tables, labels, restrictions, catalog calls and errors. It does no I/O.
package model
