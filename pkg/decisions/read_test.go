package decisions

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"
)

// pagesOf reads each text as a group index and then cluster names.
func pagesOf(texts ...string) []clusterv1beta1.PlacementDecision {
	pages := make([]clusterv1beta1.PlacementDecision, len(texts))
	for i, text := range texts {
		fields := strings.Fields(text)
		pages[i].Labels = map[string]string{clusterv1beta1.DecisionGroupIndexLabel: fields[0]}
		for _, name := range fields[1:] {
			pages[i].Status.Decisions = append(pages[i].Status.Decisions, clusterv1beta1.ClusterDecision{ClusterName: name})
		}
	}
	return pages
}

func TestOnlyThePublishedPagesAreSettled(t *testing.T) {
	published := []Group{{Index: 0, Clusters: []string{"a", "b", "c"}}, {Index: 1, Clusters: []string{"d"}}}
	complete := pagesOf("1 d", "0 c a", "0 b")
	external := func(p *clusterv1beta1.Placement) {
		p.Annotations, p.Status.Conditions = map[string]string{clusterv1beta1.PlacementDisableAnnotation: "true"}, nil
	}
	for _, test := range []struct {
		name          string
		change        func(*clusterv1beta1.Placement)
		pages         []clusterv1beta1.PlacementDecision
		want          string
		misconfigured bool
	}{
		{name: "complete", pages: complete},
		{name: "a page is missing", pages: complete[1:], want: "is writing"},
		{name: "the count is right but a cluster is in transit", pages: pagesOf("0 a b d", "1 d"), want: "is writing"},
		{name: "a label lags", pages: pagesOf("0 a b c", "0 d"), want: "is writing"},
		{name: "a new spec", pages: complete, change: func(p *clusterv1beta1.Placement) { p.Generation++ }, want: "not been scheduled"},
		{name: "terminating", pages: complete, change: func(p *clusterv1beta1.Placement) { p.DeletionTimestamp = new(metav1.Now()) }, want: "being deleted"},
		{name: "misconfigured", pages: complete, want: "a typo", misconfigured: true,
			change: func(p *clusterv1beta1.Placement) {
				p.Status.Conditions[0].Status, p.Status.Conditions[0].Message = metav1.ConditionTrue, "a typo"
			}},
		{name: "external", pages: complete, change: external},
		{name: "external without a status", pages: pagesOf("0 a", "1"), change: external, want: "external scheduler"},
	} {
		t.Run(test.name, func(t *testing.T) {
			placement := &clusterv1beta1.Placement{Status: clusterv1beta1.PlacementStatus{Conditions: []metav1.Condition{
				{Type: clusterv1beta1.PlacementConditionMisconfigured, Status: metav1.ConditionFalse}, Published(published)}}}
			if test.change != nil {
				test.change(placement)
			}
			groups, err := settled(placement, test.pages)
			if test.want == "" {
				if diff := cmp.Diff(published, groups); err != nil || diff != "" {
					t.Errorf("error %v, groups %s", err, diff)
				}
				return
			}
			unsettled, ok := errors.AsType[*UnsettledError](err)
			if !ok || !strings.Contains(unsettled.Message, test.want) || unsettled.Misconfigured != test.misconfigured {
				t.Errorf("got %#v, want %q", err, test.want)
			}
		})
	}
}
