// Package policy decides what a caller may do to a resource, and under which masks
// and row filter. [Compile] checks and indexes the rules, and [Policy.Decide] is the
// one pure function behind serving, explain, policy test and the console.
package policy
