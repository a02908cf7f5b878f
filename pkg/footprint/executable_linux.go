package footprint

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

func unmapExecutable() {
	executable, err := os.Executable()
	if err != nil {
		return
	}
	mappings, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		return
	}
	for _, r := range cleanRanges(string(mappings), executable) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, r.start, r.end-r.start, unix.MADV_DONTNEED) // advice may be refused
	}
}

type addressRange struct{ start, end uintptr }

// cleanRanges returns the read-only mappings of a file that hold nothing but
// its content. Relocations and breakpoints change pages, which must be kept.
func cleanRanges(smaps, file string) []addressRange {
	var clean []addressRange
	var current addressRange
	candidate := false
	for line := range strings.Lines(smaps) {
		var access string
		var next addressRange
		if _, err := fmt.Sscanf(line, "%x-%x %s", &next.start, &next.end, &access); err == nil {
			current, candidate = next, !strings.Contains(access, "w") && strings.HasSuffix(line, " "+file+"\n")
		}
		// Swap is listed after Anonymous.
		if fields := strings.Fields(line); len(fields) > 1 && (fields[0] == "Anonymous:" || fields[0] == "Swap:") {
			if candidate = candidate && fields[1] == "0"; candidate && fields[0] == "Swap:" {
				clean = append(clean, current)
			}
		}
	}
	return clean
}
