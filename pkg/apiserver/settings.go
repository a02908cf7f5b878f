package apiserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission/plugin/namespace/lifecycle"
	validatingpolicy "k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	mutatingwebhook "k8s.io/apiserver/pkg/admission/plugin/webhook/mutating"
	validatingwebhook "k8s.io/apiserver/pkg/admission/plugin/webhook/validating"
	"k8s.io/apiserver/pkg/features"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/kubernetes/pkg/controlplane/apiserver/options"
	kubeoptions "k8s.io/kubernetes/pkg/kubeapiserver/options"
	certapproval "k8s.io/kubernetes/plugin/pkg/admission/certificates/approval"
	certsigning "k8s.io/kubernetes/plugin/pkg/admission/certificates/signing"
	certsubject "k8s.io/kubernetes/plugin/pkg/admission/certificates/subjectrestriction"
)

// Settings are the Kubernetes API server's own options, with this product's
// defaults. Each server needs its own.
type Settings struct {
	kube *options.Options
	// ServiceAddresses maps "namespace/name" to "host:port", for webhooks and
	// aggregated APIs that name a Service: the hub has no Services of its own.
	ServiceAddresses map[string]string
}

// Kubernetes keeps its feature gates in a process-wide variable.
var setFeatureGates = sync.OnceValue(func() error {
	return utilfeature.DefaultMutableFeatureGate.SetFromMap(map[string]bool{
		// These serve version skew between peers, dial etcd on their own, and write leases.
		string(features.UnknownVersionInteroperabilityProxy): false,
		string(features.APIServerIdentity):                   false,
		// It takes a 1 MB compressor for each event, and an agent's events are small.
		string(features.WatchListCompression): false,
		// A snapshot per event is a third of a cache's memory, and only speeds up a list's later pages.
		string(features.ListFromCacheSnapshot): false,
		// These read every key or object again on a timer, for a metric and for an estimate.
		string(features.DetectCacheInconsistency):  false,
		string(features.SizeBasedListCostEstimate): false,
		// A goroutine per event costs more than decoding a small object.
		string(features.ConcurrentWatchObjectDecode): false,
	})
})

// NewSettings returns the defaults.
func NewSettings() *Settings {
	kube := options.NewOptions()
	kube.GenericServerRunOptions.ShutdownWatchTerminationGracePeriod = 2 * time.Second
	kube.SecureServing.ServerCert.CertDirectory = ""
	kube.Features.EnableProfiling = false
	kube.Authentication.BootstrapToken.Enable = true
	kube.Authentication.ServiceAccounts.Issuers = []string{serviceAccountIssuer}
	kube.Authentication.ServiceAccounts.OptionalTokenGetter = newTokenGetter
	kube.SystemNamespaces = nil // seeded, and NamespaceLifecycle refuses to delete them
	kube.Admission.GenericAdmission.DefaultOffPlugins = sets.New(kubeoptions.AllOrderedPlugins...).Delete(
		lifecycle.PluginName,
		certapproval.PluginName, certsigning.PluginName, certsubject.PluginName,
		mutatingwebhook.PluginName, validatingwebhook.PluginName, validatingpolicy.PluginName,
	)
	return &Settings{kube: kube}
}

// AddFlags registers the flags of Kubernetes that this server honours, under
// their own names and with their own meanings.
func (s *Settings) AddFlags(flags *pflag.FlagSet) {
	all := pflag.NewFlagSet("kubernetes", pflag.ContinueOnError)
	s.kube.GenericServerRunOptions.AddUniversalFlags(all)
	s.kube.SecureServing.AddFlags(all)
	s.kube.Etcd.AddFlags(all)
	s.kube.Features.AddFlags(all)
	s.kube.Audit.AddFlags(all)
	s.kube.Authentication.AddFlags(all)

	listed := []string{
		"authentication-config", "encryption-provider-config", "audit-policy-file", "audit-log-path", "profiling",
	}
	// These work too; docs/configuration.md lists them, and --help stays short.
	unlisted := []string{
		"tls-min-version", "tls-cipher-suites", "tls-sni-cert-key", "disable-http2-serving",
		"http2-max-streams-per-connection", "permit-port-sharing", "permit-address-sharing",
		"encryption-provider-config-automatic-reload", "watch-cache", "watch-cache-sizes", "storage-media-type",
		"etcd-compaction-interval", "etcd-count-metric-poll-period", "lease-reuse-duration-seconds",
		"delete-collection-workers", "max-requests-inflight", "max-mutating-requests-inflight",
		"request-timeout", "shutdown-delay-duration",
	}
	all.VisitAll(func(flag *pflag.Flag) {
		switch {
		case slices.Contains(listed, flag.Name):
			flags.AddFlag(flag)
		case slices.Contains(unlisted, flag.Name), strings.HasPrefix(flag.Name, "audit-"), strings.HasPrefix(flag.Name, "oidc-"):
			flag.Hidden = true
			flags.AddFlag(flag)
		}
	})
	flags.StringToStringVar(&s.ServiceAddresses, "service-address", nil,
		"Where a Service that a webhook or APIService names is reached, as NAMESPACE/NAME=HOST:PORT (default: its cluster DNS name)")
}

// Validate reports settings that cannot work.
func (s *Settings) Validate() error {
	errs := s.kube.Audit.Validate()
	if audit := s.kube.Audit; audit.PolicyFile == "" && (audit.LogOptions.Path != "" || audit.WebhookOptions.ConfigFile != "") {
		errs = append(errs, errors.New("the audit log would stay empty: pass --audit-policy-file too"))
	} else if audit.PolicyFile != "" && audit.LogOptions.Path == "" && audit.WebhookOptions.ConfigFile == "" {
		errs = append(errs, errors.New("--audit-policy-file has nowhere to write: pass --audit-log-path too"))
	}
	if etcd := s.kube.Etcd; etcd.EncryptionProviderConfigAutomaticReload && etcd.EncryptionProviderConfigFilepath == "" {
		errs = append(errs, errors.New("--encryption-provider-config-automatic-reload needs --encryption-provider-config"))
	}
	for service, address := range s.ServiceAddresses {
		if _, _, err := net.SplitHostPort(address); err != nil || strings.Count(service, "/") != 1 {
			errs = append(errs, fmt.Errorf("--service-address %s=%s: must be NAMESPACE/NAME=HOST:PORT", service, address))
		}
	}
	return errors.Join(errs...)
}

// Listen opens the server's port, so that a clash shows before anything else starts.
func (s *Settings) Listen(ctx context.Context, address net.IP, port int) (net.Listener, error) {
	var config net.ListenConfig
	if s.kube.SecureServing.PermitPortSharing {
		config.Control = func(_, _ string, socket syscall.RawConn) error {
			var optionErr error
			err := socket.Control(func(fd uintptr) { optionErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
			return cmp.Or(err, optionErr)
		}
	}
	// Go always sets SO_REUSEADDR, which is all that --permit-address-sharing asks for.
	return config.Listen(ctx, "tcp", net.JoinHostPort(address.String(), strconv.Itoa(port)))
}
