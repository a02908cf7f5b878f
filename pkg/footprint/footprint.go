// Package footprint keeps a process small: it gives back what only starting
// needed, and paces the garbage collector.
package footprint

import "runtime/debug"

// Trim returns free heap to the system, and unmaps the pages of the executable
// that initialization touched. Those still in use are mapped again from the page
// cache; the rest stop counting as resident, and are the first to be reclaimed.
func Trim() {
	debug.FreeOSMemory()
	unmapExecutable()
}
