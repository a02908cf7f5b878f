package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	clusterv1beta1 "open-cluster-management.io/api/cluster/v1beta1"

	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/test/harness"
)

// dashboardAsk sends what the page would send, after change, and returns the
// status and the body as one line. A request with a body is a POST.
func dashboardAsk(t *testing.T, ui *harness.Dashboard, path, body string, change ...func(*http.Request)) string {
	t.Helper()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(t.Context(), method, ui.URL+path, strings.NewReader(body))
	harness.Must(t, err)
	request.Header.Set("Authorization", "Bearer "+ui.Key)
	request.Header.Set("Origin", ui.URL)
	for _, change := range change {
		change(request)
	}
	response, err := http.DefaultClient.Do(request)
	harness.Must(t, err)
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	harness.Must(t, err)
	policy := response.Header.Get("Content-Security-Policy")
	harness.Must(t, harness.Contains(policy, "default-src 'none'", "frame-ancestors 'none'", "require-trusted-types-for 'script'"))
	if allowed := response.Header.Get("Access-Control-Allow-Origin"); allowed != "" {
		t.Errorf("%s is open to %s", path, allowed)
	}
	return response.Status + " " + string(answer)
}

func TestDashboardAnswersOnlyItsOwnPage(t *testing.T) {
	hub := harness.SharedHub(t)
	joiner := hub.AsToken(t).Ask(t, harness.Name("edge"))
	ui := hub.StartDashboard(t)
	deny := "/api/clusters/" + joiner.Cluster + "/deny"
	header := func(name, value string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set(name, value) }
	}
	for name, c := range map[string]struct {
		change func(*http.Request)
		want   string
	}{
		"no key":            {header("Authorization", ""), "401"},
		"part of the key":   {header("Authorization", "Bearer "+ui.Key[:10]), "401"},
		"another run's key": {header("Authorization", "Bearer "+hub.StartDashboard(t).Key), "401"},
		"another site":      {header("Origin", "https://site.example"), "403"},
		"another port":      {header("Origin", "http://127.0.0.1:1"), "403"},
		"a sandboxed page":  {header("Origin", "null"), "403"},
		"another host name": {func(r *http.Request) { r.Host = "localhost.example"; r.Header.Del("Origin") }, "403"},
	} {
		for path, body := range map[string]string{"/api/fleet": "", deny: "{}"} {
			if answer := dashboardAsk(t, ui, path, body, c.change); !strings.HasPrefix(answer, c.want) || strings.Contains(answer, joiner.Cluster) {
				t.Errorf("%s: %s gave %s, want %s", name, path, answer, c.want)
			}
		}
	}
	for body, want := range map[string]string{"": "405", "{": "400", `{"typo": 1}`: "400", `{"request": "` + strings.Repeat("x", 5000) + `"}`: "400"} {
		if answer := dashboardAsk(t, ui, deny, body); !strings.HasPrefix(answer, want) {
			t.Errorf("the body %.20q gave %s, want %s", body, answer, want)
		}
	}
	cluster := joiner.ManagedCluster()
	if harness.Must(t, hub.Get(t, cluster)); standing.Denied(cluster) {
		t.Fatal("a refused request took effect")
	}
	harness.Must(t, harness.Contains(dashboardAsk(t, ui, "/api/v1/secrets", ""), "404"))
	if page := dashboardAsk(t, ui, "/", "", header("Authorization", "")); !strings.HasPrefix(page, "200") || strings.Contains(page, ui.Key) {
		t.Errorf("the page is %s", page)
	}

	harness.Must(t, harness.Contains(dashboardAsk(t, ui, "/api/fleet?q="+joiner.Cluster, ""), "200", joiner.Cluster))
	harness.Must(t, harness.Contains(dashboardAsk(t, ui, deny, "{}"), "200"))
	joiner.WaitHeld(t, standing.ReasonClusterDenied)
	ui.Stop(t)
}

func TestDashboardHasOnlyItsUsersRights(t *testing.T) {
	hub := harness.SharedHub(t)
	joiner, namespace := hub.AsToken(t).Ask(t, harness.Name("edge")), hub.Namespace(t)
	named := metav1.ObjectMeta{Namespace: namespace, Name: namespace}
	viewer := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: namespace}}
	reading := func(resource string) []rbacv1.PolicyRule {
		return []rbacv1.PolicyRule{{Verbs: []string{"get", "list", "watch"}, APIGroups: []string{clusterv1.GroupName}, Resources: []string{resource}}}
	}
	hub.Create(t, &corev1.ServiceAccount{ObjectMeta: named}, &clusterv1beta1.Placement{ObjectMeta: named},
		&rbacv1.Role{ObjectMeta: named, Rules: reading("placements")},
		&rbacv1.RoleBinding{ObjectMeta: named, Subjects: viewer, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: namespace}},
		&rbacv1.ClusterRole{Name: namespace, Rules: reading("managedclusters")},
		&rbacv1.ClusterRoleBinding{Name: namespace, Subjects: viewer, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: namespace}})
	token, err := hub.Clientset.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), namespace, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	harness.Must(t, err)
	user := hub.As(t, clientcmdapi.AuthInfo{Token: token.Status.Token})
	harness.Eventually(t, "the rights to hold", func() error { return user.Get(t, joiner.ManagedCluster()) })

	ui := user.StartDashboard(t)
	harness.Must(t, harness.Contains(dashboardAsk(t, ui, "/api/fleet?q="+joiner.Cluster, ""), joiner.Cluster, `"refused":["join requests","works"`))
	harness.Must(t, harness.Contains(dashboardAsk(t, ui, "/api/clusters/"+joiner.Cluster+"/deny", "{}"), "403", "forbidden"))
	harness.Must(t, harness.Contains(dashboardAsk(t, ui, "/api/placements", ""), "forbidden", "-n NAMESPACE"))
	harness.Must(t, harness.Contains(dashboardAsk(t, user.StartDashboard(t, "-n", namespace), "/api/placements", ""), `"name":"`+namespace, `"total":1`))
}

func TestDashboardSaysWhyItCannotStart(t *testing.T) {
	hub := harness.SharedHub(t)
	hub.As(t, clientcmdapi.AuthInfo{Token: "expired"}).CLICommand(t, "ui").Run(t).Fails(t, "does not accept the kubeconfig's credential")
	absent := fmt.Sprintf("https://127.0.0.1:%d", harness.FreePort(t))
	harness.ConnectTo(t, absent, nil, clientcmdapi.AuthInfo{Token: "any"}).CLICommand(t, "ui").Run(t).Fails(t, "read the hub at "+absent, "connection refused")
	port := strconv.Itoa(harness.FreePort(t))
	hub.StartDashboard(t, "--port", port)
	hub.CLICommand(t, "ui", "--port", port).Run(t).Fails(t, "127.0.0.1:"+port, "choose another port")
}

func TestDashboardKeepsItsKeyOffTheBrowsersCommandLine(t *testing.T) {
	dir := t.TempDir()
	for _, opener := range []string{"xdg-open", "open"} {
		harness.Must(t, os.WriteFile(filepath.Join(dir, opener), []byte("#!/bin/sh\necho \"$*\" >\"$0.tmp\" && mv \"$0.tmp\" "+dir+"/opened\n"), 0o700))
	}
	command := harness.SharedHub(t).CLICommand(t, "ui")
	command.Env = append(command.Env, "DISPLAY=:0", "PATH="+dir+":"+os.Getenv("PATH"))
	ui := command.Start(t, "dashboard")
	var arguments []byte
	ui.Await(t, "the browser to open", func() (err error) {
		arguments, err = os.ReadFile(filepath.Join(dir, "opened"))
		return err
	})
	file := strings.TrimSpace(string(arguments))
	page, err := os.ReadFile(file)
	harness.Must(t, err)
	_, link, _ := strings.Cut(string(page), "url=")
	link, _, _ = strings.Cut(link, `"`)
	harness.Must(t, harness.Contains(link, "#key="))
	ui.WaitLog(t, link)
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is not private: %v, %v", info, err)
	}
	ui.Stop(t)
	if _, err := os.Stat(file); !os.IsNotExist(err) {
		t.Errorf("the file is left behind: %v", err)
	}
}
