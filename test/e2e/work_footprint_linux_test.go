package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/test/harness"
)

func TestWorkAgentHoldsNoUnrelatedObjects(t *testing.T) {
	s := newWorkSite(t, harness.SharedHub(t))
	work := s.deliver(t, "", workConfigMap("c", "{a: b}"))
	// A repair needs the watch, and so comes after every earlier event.
	heapAfterRepair := func() int {
		s.setData(t, "c", "a", "local")
		s.expectData(t, "c", "{a: b}")
		process, err := procfs.NewProc(s.agent.PID())
		harness.Must(t, err)
		status, err := process.NewStatus()
		harness.Must(t, err)
		return int(status.RssAnon)
	}
	before := heapAfterRepair()

	// The bulk is in the metadata, so that no kind of cache could leave it out.
	const count, size = 300, 200 << 10
	for i := range count {
		unrelated := s.configMap(fmt.Sprint("unrelated-", i))
		unrelated.Annotations = map[string]string{"bulk": strings.Repeat("x", size)}
		s.spoke.Create(t, unrelated)
	}
	running := heapAfterRepair()
	s.agent.Restart(t)
	if restarted := heapAfterRepair(); max(running, restarted) > before+count*size/2 {
		t.Errorf("beside %d MiB of other objects, the agent grew from %d MiB to %d, and to %d after a restart", count*size>>20, before>>20, running>>20, restarted>>20)
	}
	s.remove(t, work)
	harness.Must(t, s.spoke.Client.DeleteAllOf(t.Context(), s.configMap(""), client.InNamespace(s.namespace)))
}
