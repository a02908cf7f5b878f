//go:build !linux

package footprint

func unmapExecutable() {}
