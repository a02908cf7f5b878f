package harness

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func TestMain(m *testing.M) { Main(m) }

func TestSpokeRunsWorkloadsBehindAProxy(t *testing.T) {
	spoke := SharedSpoke(t, 0)
	spoke.Kubectl(t, "version")

	namespace := spoke.Namespace(t)
	spoke.Kubectl(t, "-n", namespace, "create", "deployment", "web", "--image=web")
	web := &appsv1.Deployment{Namespace: namespace, Name: "web"}
	for state, available := range map[PodState]metav1.ConditionStatus{PodReady: metav1.ConditionTrue, PodCrashing: metav1.ConditionFalse} {
		stop := spoke.RunPods(t, namespace, AllPods(state))
		spoke.WaitCondition(t, web, "Available", available)
		stop()
	}

	namespace = spoke.Namespace(t)
	spoke.RunPods(t, namespace, AllPods(PodSucceeded))
	spoke.Kubectl(t, "-n", namespace, "create", "job", "once", "--image=once")
	spoke.WaitCondition(t, &batchv1.Job{Namespace: namespace, Name: "once"}, "Complete", metav1.ConditionTrue)

	proxy := StartProxy(t, spoke.Port)
	proxied := ConnectTo(t, proxy.URL, spoke.Config.CAData, clientcmdapi.AuthInfo{Token: spoke.Config.BearerToken})
	Must(t, proxied.Ready())
	proxy.Cut()
	if proxied.Ready() == nil {
		t.Fatal("a request passed a cut proxy")
	}
	proxy.Restore()
	Eventually(t, "the restored proxy", proxied.Ready)
}
