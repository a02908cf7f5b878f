package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/query"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestGetAsksTheFleet(t *testing.T) {
	hub, spoke := harness.StartHub(t), harness.SharedSpoke(t, 0)
	hub.CLICommand(t, "get", "pods").Run(t).Fails(t, "no accepted cluster")
	for _, name := range []string{"east", "west"} {
		hub.Join(t, spoke, name)
		tunnelAwait(t, hub.API, name)
	}
	hub.Kubectl(t, "label", "managedclusters", "east", "west", "env=prod")
	namespace := spoke.Namespace(t)
	const count = 501 // more than a page
	for i := range count {
		spoke.Create(t, &corev1.ConfigMap{Namespace: namespace, Name: fmt.Sprint("note-", i), Labels: map[string]string{"of": namespace}})
	}
	matches := func(text, pattern string) {
		t.Helper()
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("want %s, got:\n%.1000s", pattern, text)
		}
	}

	table := hub.CLI(t, "get", "cm", "-A", "-l", "of="+namespace, "--clusters", "env=prod")
	matches(table, `^CLUSTER +NAMESPACE +NAME +DATA +AGE\n\w+st +`+namespace+` +note-0 +0 `)
	if east, west := strings.Count(table, "\neast "), strings.Count(table, "\nwest "); east != count || west != count {
		t.Errorf("%d and %d rows, want %d of each", east, west, count)
	}
	matches(hub.CLI(t, "get", "Namespace", namespace, "-A"), `^CLUSTER +NAME +STATUS +AGE(\n\w+ +`+namespace+` +Active +\w+){2}$`)
	matches(hub.CLI(t, "get", "services", "kubernetes", "-o", "wide"), `SELECTOR`)
	matches(hub.CLICommand(t, "get", "deployments.v1.apps", "-n", namespace).Run(t).String(), `exit code 0\nNothing found`)
	hub.CLI(t, "get", "appliedmanifestworks")

	hub.CLICommand(t, "get", "gadgets").Run(t).Fails(t, `east, west: it has no kind "gadgets"`)
	hub.CLICommand(t, "get", "pods", "--clusters", "env=none").Run(t).Fails(t, "no accepted cluster has the labels")
	hub.CLICommand(t, "get", "pods", "--clusters", "a b").Run(t).Fails(t, "--clusters")
	user, _ := tunnelUser(t, hub.API, "east", "get")
	user.CLICommand(t, "get", "pods").Run(t).Fails(t, "east: pods is forbidden", "west: ", "managedclusters/proxy")

	hub.Enroll(t, "stock")
	hub.AsToken(t).Ask(t, "pending")
	tunnelMock(t, hub.API, "slow", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	tunnelMock(t, hub.API, "rude", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = io.WriteString(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 500, "message": "in \u001b[31mred"}`)
	})

	// The rows come while the slow cluster is still awaited.
	waiting := hub.CLICommand(t, "get", "cm", "note-7", "-n", namespace, "--timeout=1h").Start(t, "get")
	waiting.WaitLog(t, "east ", "west ")
	waiting.Kill(t)

	result := hub.CLICommand(t, "get", "cm", "note-7", "-n", namespace, "-o", "json", "--timeout=8s").Run(t)
	result.Fails(t, "3 of 5 clusters", "slow: no answer within 8s", "stock: it runs a stock agent", "rude: in  [31mred")
	var got query.Result
	harness.Must(t, json.Unmarshal([]byte(result.Stdout), &got))
	if len(got.Items) != 2 || got.Items[1].Cluster != "west" || got.Items[1].Object.GetKind() != "ConfigMap" || len(got.Failures) != 3 {
		t.Errorf("got %s", result.Stdout)
	}
}
