package footprint

import (
	"fmt"
	"slices"
	"testing"
)

func TestOnlyUnchangedPagesOfTheExecutableAreUnmapped(t *testing.T) {
	var smaps string
	for i, m := range []struct {
		access, file    string
		anonymous, swap int
	}{
		{"r-xp", "/bin/hub", 0, 0}, {"r--p", "/bin/hub", 0, 0},
		{"r--p", "/bin/hub", 4, 0}, {"r--p", "/bin/hub", 0, 4}, {"rw-p", "/bin/hub", 0, 0}, {"r--s", "/data/bin/hub", 0, 0}, {"---p", "", 0, 0},
	} {
		smaps += fmt.Sprintf("%x-%x %s 00000000 fe:00 1   %s\nRss: 8 kB\nAnonymous: %d kB\nSwap: %d kB\n", (i+1)<<12, (i+2)<<12, m.access, m.file, m.anonymous, m.swap)
	}
	if got, want := cleanRanges(smaps, "/bin/hub"), []addressRange{{0x1000, 0x2000}, {0x2000, 0x3000}}; !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}
