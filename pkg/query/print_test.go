package query

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTableMatchesColumnsAndKeepsTextInert(t *testing.T) {
	answers := make(chan Answer, 4)
	answers <- Answer{
		Cluster: "new", Columns: []metav1.TableColumnDefinition{{Name: "Name"}, {Name: "Cluster"}, {Name: "Size"}, {Name: "IP", Priority: 1}},
		Rows: []Row{{Cells: []any{"a\x1b[2J\nb", "forged", int64(3000000), "hidden", "extra"}}},
	}
	answers <- Answer{Cluster: "down", Err: errors.New("it is\noffline")}
	answers <- Answer{Cluster: "away", Err: errors.New("it is\noffline")}
	answers <- Answer{Cluster: "ancient", Columns: []metav1.TableColumnDefinition{{Name: "Name"}, {Name: "Size"}}, Rows: []Row{{Cells: []any{"c"}}, {Cells: []any{"d", nil}}}}
	close(answers)

	var out strings.Builder
	failures, err := (&Table{}).Print(&out, answers)
	if err != nil {
		t.Fatal(err)
	}
	want := `CLUSTER   NAME      SIZE      CLUSTER'
ancient   c         <none>    <none>
ancient   d         <none>    <none>
new       a [2J b   3000000   forged
away, down: it is offline`
	if diff := cmp.Diff(want, out.String()+strings.Join(Describe(failures), "\n")); diff != "" {
		t.Error(diff)
	}
}

func TestFailuresOfALargeFleetStayShort(t *testing.T) {
	var failures []Failure
	for i := range 1000 {
		failures = append(failures, Failure{fmt.Sprint("away-", i), "it is offline"}, Failure{fmt.Sprint("odd-", i), fmt.Sprint("fault ", i)})
	}
	lines := Describe(failures)
	if len(lines) != maxCauses+1 || !strings.HasSuffix(lines[0], " and 990 more (-o json names all): it is offline") || !strings.Contains(lines[maxCauses], "all 1001 causes") {
		t.Errorf("got %d lines:\n%.2000s", len(lines), strings.Join(lines, "\n"))
	}
}
