package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/multicluster-controlplane/controlplane/pkg/agent"
	"github.com/multicluster-controlplane/controlplane/pkg/agent/registration"
)

// upstreamAgentFlags are the flags and feature gates of the upstream
// multicluster-controlplane's agent that this one has no use for.
type upstreamAgentFlags struct {
	gates featureGates
}

// ignoredAgentFlags gives, for each flag without effect, what holds instead.
func ignoredAgentFlags() map[string]string {
	const credentialStore = "the credential is kept in --hub-kubeconfig-secret or --state-dir, and is not copied to files"
	return map[string]string{
		"bootstrap-kubeconfig-secret":    "the agent reads --bootstrap-kubeconfig again whenever it needs it",
		"hub-kubeconfig-dir":             credentialStore,
		"hub-kubeconfig":                 credentialStore,
		"workload-source-config":         "works come from the hub that the agent has joined",
		"hub-connection-timeout-seconds": "the agent has one hub, and never gives it up",
		"status-sync-interval":           "status is reported as it changes",
		"max-json-raw-length":            "the limit is the 1024 bytes that the API allows",
	}
}

// refusedAgentFlag belongs to a feature that this product leaves out.
type refusedAgentFlag struct {
	feature string
	// harmless is the one value, beside the empty one, that does not ask for it.
	harmless string
}

func refusedAgentFlags() map[string]refusedAgentFlag {
	const aws, events = "the AWS registration driver", "the CloudEvents work drivers"
	return map[string]refusedAgentFlag{
		"bootstrap-kubeconfigs":       {feature: "multiple hubs"},
		"registration-auth":           {feature: "a registration driver other than csr", harmless: "csr"},
		"hub-cluster-arn":             {feature: aws},
		"managed-cluster-arn":         {feature: aws},
		"managed-cluster-role-suffix": {feature: aws},
		"workload-source-driver":      {feature: events, harmless: "kube"},
		"cloudevents-client-id":       {feature: events},
		"cloudevents-client-codecs":   {feature: events},
	}
}

func (u *upstreamAgentFlags) addTo(flags *pflag.FlagSet, options *registration.Options) {
	u.gates.addTo(flags, "docs/migrating.md")

	hidden := pflag.NewFlagSet("upstream", pflag.ContinueOnError)
	hidden.StringVar(&options.ClusterName, "spoke-cluster-name", "", "")
	for name := range ignoredAgentFlags() {
		hidden.String(name, "", "")
	}
	for name := range refusedAgentFlags() {
		hidden.String(name, "", "")
	}
	hidden.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	flags.AddFlagSet(hidden)
}

func (u *upstreamAgentFlags) apply(flags *pflag.FlagSet, config *agent.Config) (warnings []string, err error) {
	var errs []error
	flags.Visit(func(flag *pflag.Flag) {
		if instead, ignored := ignoredAgentFlags()[flag.Name]; ignored {
			warnings = append(warnings, fmt.Sprintf("--%s has no effect: %s", flag.Name, instead))
		}
		value := flag.Value.String()
		if refused, ok := refusedAgentFlags()[flag.Name]; ok && value != "" && value != refused.harmless {
			errs = append(errs, fmt.Errorf("--%s asks for %s, which this agent does not have: remove the flag", flag.Name, refused.feature))
		}
	})
	gateWarnings, err := u.gates.apply(func(name string, on bool) (string, error) { return applyAgentGate(name, on, config) })
	return append(warnings, gateWarnings...), errors.Join(append(errs, err)...)
}

func applyAgentGate(name string, on bool, config *agent.Config) (warning string, err error) {
	switch name {
	case "ClusterClaim":
		config.Registration.NoClaims = !on
	case "AddonManagement":
		config.AddOns.NoAddOns = !on
	case "ManagedServiceAccount":
		config.AddOns.NoAccounts = !on
	case "RawFeedbackJsonString":
		if !on {
			return "has no effect: the feature is always on", nil
		}
	case "ExecutorValidatingCaches":
		if on {
			return "has no effect: an executor's rights are checked at each apply", nil
		}
	case "ClusterProperty":
		if on {
			return "has no effect: this release does not have the feature yet", nil
		}
	case "V1beta1CSRAPICompatibility":
		if on {
			return "has no effect: the agent uses certificates.k8s.io/v1", nil
		}
	case "MultipleHubs":
		if on {
			return "", errors.New("feature gate MultipleHubs: this agent has one hub: turn the gate off")
		}
	default:
		return "", fmt.Errorf("--feature-gates: %s is not a gate of the agent; docs/migrating.md lists them", name)
	}
	return "", nil
}
