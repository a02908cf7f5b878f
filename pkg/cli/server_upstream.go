package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/multicluster-controlplane/controlplane/pkg/server"
)

// upstreamServerFlags are the flags and feature gates of the upstream
// multicluster-controlplane. Each works, warns that it has no effect, or is refused.
type upstreamServerFlags struct {
	gates   featureGates
	drivers []string
}

const (
	embeddedEtcdHasNoPorts = "the embedded etcd lives in the data directory and opens no port"
	etcdComesFromFile      = "set the etcd keys of ocmconfig.yaml"
	hubMakesCertificates   = "the hub issues its own certificate; see apiserver.caFile and --tls-sni-cert-key"
)

// ignoredServerFlags gives, for each flag without effect, what holds instead.
func ignoredServerFlags() map[string]string {
	return map[string]string{
		"gc-resource-list":             "removing a cluster always deletes its add-ons, then its works",
		"embedded-etcd-directory":      embeddedEtcdHasNoPorts,
		"embedded-etcd-client-port":    embeddedEtcdHasNoPorts,
		"embedded-etcd-peer-port":      embeddedEtcdHasNoPorts,
		"embedded-etcd-wal-size-bytes": "the log segments of the embedded etcd are 16 MiB",
		"enable-embedded-etcd":         "etcd is embedded unless etcd.mode is external",
		"secure-port":                  "use --port",
		"cert-dir":                     hubMakesCertificates,
		"tls-cert-file":                hubMakesCertificates,
		"tls-private-key-file":         hubMakesCertificates,
		"etcd-servers":                 etcdComesFromFile,
		"etcd-cafile":                  etcdComesFromFile,
		"etcd-certfile":                etcdComesFromFile,
		"etcd-keyfile":                 etcdComesFromFile,
		"etcd-prefix":                  etcdComesFromFile,
		"etcd-servers-overrides":       "every resource is kept in one etcd",
		"etcd-healthcheck-timeout":     "/readyz gives etcd 2 s",
		"etcd-readycheck-timeout":      "/readyz gives etcd 2 s",
		"etcd-db-metric-poll-interval": "the size is read when /metrics is",
		"storage-backend":              "the database is etcd",
		"default-watch-cache-size":     "watch caches size themselves",
		"enable-garbage-collector":     "garbage is always collected",
	}
}

// refusedServerFlags gives, for each flag, the feature that this product leaves out.
func refusedServerFlags() map[string]string {
	const aws, importer = "the AWS registration driver", "the cluster importer"
	return map[string]string{
		"hub-cluster-arn": aws, "auto-approved-arn-patterns": aws, "aws-resource-tags": aws,
		"hub-apiserver-url": importer, "agent-image": importer, "bootstrap-serviceaccount": importer,
	}
}

func (u *upstreamServerFlags) addTo(flags *pflag.FlagSet, opts *server.Options) {
	u.gates.addTo(flags, "docs/configuration.md")

	hidden := pflag.NewFlagSet("upstream", pflag.ContinueOnError)
	hidden.StringSliceVar(&u.drivers, "enabled-registration-drivers", nil, "")
	hidden.StringSliceVar(&opts.AutoApprovedUsers, "cluster-auto-approval-users", nil, "")
	for _, names := range []map[string]string{ignoredServerFlags(), refusedServerFlags()} {
		for name := range names {
			hidden.String(name, "", "")
		}
	}
	for _, boolean := range []string{"enable-embedded-etcd", "enable-garbage-collector"} {
		hidden.Lookup(boolean).NoOptDefVal = "true"
	}
	hidden.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	flags.AddFlagSet(hidden)
}

func (u *upstreamServerFlags) apply(flags *pflag.FlagSet, opts *server.Options) (warnings []string, err error) {
	var errs []error
	flags.Visit(func(flag *pflag.Flag) {
		if instead, ignored := ignoredServerFlags()[flag.Name]; ignored {
			warnings = append(warnings, fmt.Sprintf("--%s has no effect: %s", flag.Name, instead))
		}
		if feature, refused := refusedServerFlags()[flag.Name]; refused && flag.Value.String() != "" {
			errs = append(errs, fmt.Errorf("--%s belongs to %s, which this hub does not have: remove the flag", flag.Name, feature))
		}
	})
	for _, driver := range u.drivers {
		if driver != "csr" {
			errs = append(errs, fmt.Errorf("--enabled-registration-drivers: this hub has no %s driver, only csr: remove it", driver))
		}
	}
	gateWarnings, err := u.gates.apply(func(name string, on bool) (string, error) { return applyServerGate(name, on, opts) })
	return append(warnings, gateWarnings...), errors.Join(append(errs, err)...)
}

func applyServerGate(name string, on bool, opts *server.Options) (warning string, err error) {
	switch name {
	case "DefaultClusterSet", "ResourceCleanup", "ManifestWorkReplicaSet", "CleanUpCompletedManifestWork",
		"AddonManagement", "ManagedServiceAccountEphemeralIdentity":
		if !on {
			return "has no effect: the feature is always on", nil
		}
	case "ManagedClusterAutoApproval":
		if on && len(opts.AutoApprovedUsers) == 0 {
			return "has no effect by itself: use 'controlplane token create --auto-approve' or --auto-approved-csr-users", nil
		}
		if !on && len(opts.AutoApprovedUsers) > 0 {
			opts.AutoApprovedUsers = nil
			return "turns --auto-approved-csr-users off", nil
		}
	case "ClusterProfile":
		opts.ClusterProfiles = on
	case "V1beta1CSRAPICompatibility":
		if on {
			return "has no effect: the hub serves certificates.k8s.io/v1", nil
		}
	case "NilExecutorValidating":
		opts.ValidateNilExecutor = on
	case "ClusterImporter", "CloudEventsDrivers":
		if on {
			return "", fmt.Errorf("feature gate %s: this hub does not have the feature: turn the gate off", name)
		}
	default:
		return "", fmt.Errorf("--feature-gates: %s is not a gate of the hub; docs/configuration.md lists them", name)
	}
	return "", nil
}
