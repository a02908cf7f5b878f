package query

import (
	"errors"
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
