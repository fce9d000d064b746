// Package conformance holds the black-box tests of the protocol's hardest promises:
// iceberg-go's catalog suite, and commits under faults and crashes.
package conformance
