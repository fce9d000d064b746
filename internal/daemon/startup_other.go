//go:build !linux

package daemon

func unmapStartupCode() {}
