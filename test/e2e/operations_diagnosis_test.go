package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/multicluster-controlplane/controlplane/pkg/doctor"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// doctorFinds is nil if the command reports the result for the check, and exits accordingly.
func doctorFinds(t *testing.T, command harness.Command, check string, want doctor.Result, phrases ...string) error {
	t.Helper()
	command.Args = append(slices.Clone(command.Args), "-o", "json")
	result := command.Run(t)
	var findings doctor.Findings
	if err := json.Unmarshal([]byte(result.Stdout), &findings); err != nil || (findings.Err() == nil) != (result.ExitCode == 0) {
		t.Fatalf("%v: %s", err, result)
	}
	for _, finding := range findings {
		if finding.Check == check && finding.Result == want {
			return harness.Contains(finding.Message, phrases...)
		}
	}
	return fmt.Errorf("want %s for %q: %s", want, check, result)
}

func TestOperationsDoctorFollowsAJoinFromBothEnds(t *testing.T) {
	hub, spoke, name := harness.StartHub(t), harness.SharedSpoke(t, 0), harness.Name("patient")
	harness.Must(t, harness.Contains(hub.CLI(t, "doctor"), "CHECK", "storage", "not from other machines"))
	join := hub.JoinFlags(t)
	examine := func(flags ...string) harness.Command {
		return hub.CLICommand(t, slices.Concat([]string{"doctor", "--spoke-kubeconfig", spoke.Kubeconfig, "--cluster-name", name}, join, flags)...)
	}
	nowhere := fmt.Sprintf("https://127.0.0.1:%d", harness.FreePort(t))
	powerless := spoke.As(t, opsAccount(t, spoke.API))
	for _, err := range []error{
		doctorFinds(t, examine(), "token", doctor.OK),
		doctorFinds(t, examine("--token", "abcdef.0123456789abcdef"), "token", doctor.Failure, "controlplane token create"),
		doctorFinds(t, examine("--ca-hash", "sha256:"+strings.Repeat("0", 64)), "hub address", doctor.Failure, "does not match"),
		doctorFinds(t, examine("--hub", nowhere), "hub address", doctor.Failure, "nothing listens"),
		doctorFinds(t, examine("--spoke-kubeconfig", powerless.Kubeconfig), "rights", doctor.Failure, "cluster-admin"),
		doctorFinds(t, harness.CLI(t, examine().Args...), "token", doctor.OK),
		doctorFinds(t, harness.ConnectTo(t, hub.URL, spoke.Config.CAData, opsAdministrator(t, hub)).CLICommand(t, "doctor"), "hub", doctor.Failure, "not signed by the hub's CA"),
		doctorFinds(t, spoke.CLICommand(t, "doctor"), "hub", doctor.Failure, "not a hub"),
	} {
		if err != nil {
			t.Error(err)
		}
	}
	if names := hub.Kubectl(t, "get", "managedclusters", "-o", "name"); names != "" {
		t.Fatalf("the checks left %s behind", names)
	}

	agent := harness.StartAgent(t, spoke, name, join...)
	both := examine("--state-dir", agent.StateDir)
	harness.Eventually(t, "the agent's side", func() error { return doctorFinds(t, both, "agent", doctor.Failure, "controlplane accept "+name) })
	harness.Must(t, doctorFinds(t, both, "approval", doctor.Failure, "controlplane accept "+name))
	hub.CLI(t, "accept", name)
	harness.Eventually(t, "a clean bill", func() error { return both.Run(t).Err() })
	for _, check := range []string{"clock", "spoke clock", "agent", "agent certificate", "rights", "approval"} {
		harness.Must(t, doctorFinds(t, both, check, doctor.OK))
	}
	hub.Stop(t)
	harness.Must(t, doctorFinds(t, both, "hub", doctor.Failure, "nothing listens"))
}

func opsParseMetrics(t *testing.T, text string) map[string]*dto.MetricFamily {
	t.Helper()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text + "\n"))
	harness.Must(t, err)
	return families
}

func TestOperationsMetricsCoverTheFleetAndTheAlerts(t *testing.T) {
	hub, spoke, name := harness.StartHub(t, "--snapshot-interval=1s"), harness.SharedSpoke(t, 0), harness.Name("measured")
	health := fmt.Sprintf("127.0.0.1:%d", harness.FreePort(t))
	hub.Join(t, spoke, name, "--health-address", health)
	hub.AsToken(t).Ask(t, "waiting")
	manifest, err := yaml.Marshal(opsConfigMap())
	harness.Must(t, err)
	hub.CLICommand(t, "deploy", "measured-app", "-f", "-", "--all", "--wait").WithStdin(string(manifest)).Run(t).OK(t)

	scraper := hub.As(t, opsAccount(t, hub.API, rbacv1.PolicyRule{Verbs: []string{"get"}, NonResourceURLs: []string{"/metrics"}}))
	var text string
	harness.Eventually(t, "the fleet's metrics", func() error {
		text = scraper.KubectlCommand(t, "get", "--raw", "/metrics").Run(t).Stdout
		return harness.Contains(text, `controlplane_clusters{state="Available"} 1`, `controlplane_clusters{state="Pending"} 1`, "controlplane_pending_joins 1",
			`controlplane_works{state="Ready"} 1`, `controlplane_rollouts{state="Complete"} 1`, `controlplane_rollout_works{state="Available"} 1`,
			"controlplane_snapshot_age_seconds", "controller_runtime_reconcile_total", "apiserver_request_total")
	})
	if line := regexp.MustCompile(`.*measured.*"} .*`).FindString(text); line != "" {
		t.Errorf("a label names a cluster or a rollout: %s", line)
	}
	hub.AsToken(t).KubectlCommand(t, "get", "--raw", "/metrics").Run(t).Fails(t, "Forbidden")

	response, err := http.Get("http://" + health + "/metrics")
	harness.Must(t, err)
	defer func() { _ = response.Body.Close() }()
	agentText, err := io.ReadAll(response.Body)
	harness.Must(t, err)
	served := opsParseMetrics(t, text)
	maps.Copy(served, opsParseMetrics(t, string(agentText)))

	// Every metric and label value that a rule or the manual names is served.
	rules, err := os.ReadFile(filepath.Join(harness.Root(t), "manifests", "monitoring", "alerts.yaml"))
	harness.Must(t, err)
	manual, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "operations.md"))
	harness.Must(t, err)
	for _, use := range regexp.MustCompile(`\b(controlplane_\w+)(?:\{(\w+)=~?"([^"]+)"\})?`).FindAllStringSubmatch(string(rules)+string(manual), -1) {
		family := served[use[1]]
		if family == nil {
			t.Errorf("nothing serves %s", use[1])
			continue
		}
		for value := range strings.FieldsFuncSeq(use[3], func(r rune) bool { return r == '|' }) {
			if !slices.ContainsFunc(family.Metric, func(m *dto.Metric) bool { return m.Label[0].GetName() == use[2] && m.Label[0].GetValue() == value }) {
				t.Errorf("%s has no series with %s=%q", use[1], use[2], value)
			}
		}
	}
}

func TestOperationsAlertsFireOnFaultsAlone(t *testing.T) {
	promtool, err := exec.LookPath("promtool")
	if err != nil {
		t.Skip("evaluating the rules needs promtool, from Prometheus")
	}
	harness.Command{Path: promtool, Args: []string{"test", "rules", "alerts_test.yaml"}, Dir: filepath.Join(harness.Root(t), "manifests", "monitoring")}.Run(t).OK(t)
}
