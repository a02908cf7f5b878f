package retained

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestMessageReadsBack(t *testing.T) {
	for _, report := range []Report{
		{},
		{ID: "1a", Works: []string{"and", "more", "a.b-c"}},
		{Removing: []string{"a"}},
		{ID: "1a", Works: []string{"a"}, Removing: []string{"b", "c"}, Blocker: "Pod x waits; still removing: y;\nz"},
	} {
		if diff := cmp.Diff(report, Parse(report.Message("edge"))); diff != "" {
			t.Errorf("%s: %s", report.Message("edge"), diff)
		}
	}
}

func TestLongListIsCutAtAName(t *testing.T) {
	var names []string
	for i := range 1000 {
		names = append(names, fmt.Sprint(strings.Repeat("x", 100), i))
	}
	message := Report{ID: "1a", Works: names, Removing: names}.Message("edge")
	got := Parse(message).Works
	if len(message) > 30<<10 || len(got) < 100 || !slices.Equal(got, names[:len(got)]) {
		t.Errorf("a message of %d bytes gave %v", len(message), got)
	}
}

func TestRequestHoldsForOneList(t *testing.T) {
	annotations := map[string]string{PruneAnnotation: Request{ID: "then", Works: []string{"a"}}.Encode()}
	if then, now := Requested(annotations, "then"), Requested(annotations, "now"); len(then) != 1 || now != nil {
		t.Errorf("got %v and %v", then, now)
	}
}
