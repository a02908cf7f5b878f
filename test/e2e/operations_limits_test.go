package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	workv1 "open-cluster-management.io/api/work/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestOperationsLimitsRefuseOneAndSpareTheRest(t *testing.T) {
	hub := harness.StartHub(t, "--agent-request-rate=2", "--max-pending-joins=3")
	noisy, quiet := hub.Enroll(t, "noisy"), hub.Enroll(t, "quiet")

	read := func() error {
		return noisy.Clientset.CoordinationV1().RESTClient().Get().Namespace("noisy").Resource("leases").Name(noisy.Lease().Name).MaxRetries(0).Do(t.Context()).Error()
	}
	var err error
	for i := 0; i < 500 && err == nil; i++ {
		err = read()
	}
	if _, retry := apierrors.SuggestsClientDelay(err); !apierrors.IsTooManyRequests(err) || !retry || !strings.Contains(err.Error(), "--agent-request-rate") {
		t.Fatalf("an agent past its rate got %v", err)
	}
	quiet.Heartbeat(t, time.Now())
	harness.Eventually(t, "the noisy agent to be served again", read)

	token := hub.AsToken(t)
	for i := range 3 {
		token.Ask(t, fmt.Sprint("waiting-", i)).WaitHeld(t, "ApprovalPending")
	}
	fourth := harness.NewJoiner(t, token, "fourth")
	for _, object := range []client.Object{fourth.ManagedCluster(), fourth.NewRequest(t, fourth.Subject())} {
		harness.Eventually(t, "a refusal", func() error {
			return harness.Contains(fmt.Sprint(token.Client.Create(t.Context(), object, client.DryRunAll)), "3 joins with this token are waiting")
		})
	}
	hub.Enroll(t, "other-token")
	hub.CLI(t, "accept", "waiting-0")
	harness.Eventually(t, "room for a join", func() error { return token.Client.Create(t.Context(), fourth.ManagedCluster()) })

	work := func(field string) error {
		manifest := `{"apiVersion":"example.com/v1","kind":"Thing","metadata":{"name":"a"},"spec":` + field + "}"
		object := &workv1.ManifestWork{Namespace: "quiet", Name: harness.Name("work")}
		object.Spec.Workload.Manifests = []workv1.Manifest{{Raw: []byte(manifest)}}
		return hub.Client.Create(t.Context(), object)
	}
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	text := func(size int) string { return `"` + strings.Repeat("x", size) + `"` }
	harness.Must(t, work(nested(199)))
	harness.Must(t, work(text(500_000)))
	for phrase, field := range map[string]string{"limit of 200 levels": nested(200), "exceeds the limit": text(600_000), "limit is 3145728": text(3 << 20)} {
		harness.Must(t, harness.Contains(fmt.Sprint(work(field)), phrase))
	}
}
