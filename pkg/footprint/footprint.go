// Package footprint gives back the memory that a process needed only to start.
package footprint

import "runtime/debug"

// Trim returns free heap to the system, and unmaps the pages of the executable
// that initialization touched. Those still in use are mapped again from the page
// cache; the rest stop counting as resident, and are the first to be reclaimed.
func Trim() {
	debug.FreeOSMemory()
	unmapExecutable()
}
