// Package blackbox tests the gateway from outside, over HTTP on loopback, as engines see it.
package blackbox
