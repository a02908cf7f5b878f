//go:build containers

package containers

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/multicluster-controlplane/controlplane/pkg/install"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// join renders the agent chart without Helm, so real Helm must agree with it.
func TestJoinAndHelmGiveTheSameObjects(t *testing.T) {
	const url, token = "https://hub.example.com", "abcdef.0123456789abcdef"
	hash := "sha256:" + strings.Repeat("0", 64)
	byJoin := harness.CLI(t, "join", "--dry-run", "-n", "agents", "--cluster-name", "edge", "--hub", url, "--token", token, "--ca-hash", hash)
	byHelm := harness.Command{Path: "helm", Args: []string{
		"template", "agent", chart(t, agentName), "-n", "agents", "--set", "clusterName=edge,hub.url=" + url + ",token=" + token + ",hub.caHash=" + hash,
	}}
	if diff := cmp.Diff(renderedObjects(t, byHelm), renderedObjects(t, byJoin)); diff != "" {
		t.Errorf("-helm +join:\n%s", diff)
	}
}

func renderedObjects(t *testing.T, command harness.Command) map[string]*unstructured.Unstructured {
	objects, err := install.Decode(strings.NewReader(command.Run(t).OK(t)))
	harness.Must(t, err)
	byName := map[string]*unstructured.Unstructured{}
	for _, object := range objects {
		// Helm leaves the namespace to its user, and each names itself as the manager.
		if object.GetKind() != "Namespace" {
			unstructured.RemoveNestedField(object.Object, "metadata", "labels", "app.kubernetes.io/managed-by")
			unstructured.RemoveNestedField(object.Object, "spec", "template", "metadata", "labels", "app.kubernetes.io/managed-by")
			byName[object.GetKind()+"/"+object.GetName()] = object
		}
	}
	if byName["Deployment/"+agentName] == nil {
		t.Fatalf("%s rendered no Deployment", command.Path)
	}
	return byName
}
