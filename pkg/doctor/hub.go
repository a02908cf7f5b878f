package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/agent/registration"
	"github.com/multicluster-controlplane/controlplane/pkg/enroll"
	"github.com/multicluster-controlplane/controlplane/pkg/etcd"
	"github.com/multicluster-controlplane/controlplane/pkg/fleet"
	"github.com/multicluster-controlplane/controlplane/pkg/operations"
	"github.com/multicluster-controlplane/controlplane/pkg/store"
)

// requestTimeout keeps a server that does not answer from holding up the other checks.
const requestTimeout = 15 * time.Second

// Options say what to check. Either of Hub and Spoke may be nil.
type Options struct {
	// Hub has an administrator's credentials.
	Hub   *rest.Config
	Spoke *Spoke
}

// examination is one run of the checks.
type examination struct {
	Findings
	// hubAhead is the hub's clock less ours, and fleet what it knows; nil if it did not tell.
	hubAhead *time.Duration
	fleet    *fleet.Summary
}

// Run makes every check that the options allow.
func Run(ctx context.Context, opts Options) Findings {
	e := &examination{}
	if opts.Hub != nil {
		e.checkHub(ctx, withTimeout(opts.Hub))
	}
	if opts.Spoke != nil {
		e.checkSpoke(ctx, *opts.Spoke)
	}
	return e.Findings
}

func withTimeout(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Timeout, config.QPS = requestTimeout, -1
	return config
}

func (e *examination) checkHub(ctx context.Context, config *rest.Config) {
	report, err := askHub(ctx, config)
	if !e.passes("hub", err, "%s is ready, and you are its administrator", config.Host) {
		return
	}
	e.hubAhead = new(time.Until(report.Time))
	e.clock("clock", "this machine and the hub", *e.hubAhead)
	e.checkCertificates(report)
	e.checkStorage(report.Database)
	e.checkSnapshots(report)

	hub, err := client.New(config, client.Options{Scheme: store.NewScheme()})
	if err != nil {
		e.add("hub", Failure, "%v", err)
		return
	}
	e.checkAddress(ctx, hub)
	e.checkFleet(ctx, hub)
}

func askHub(ctx context.Context, config *rest.Config) (report operations.Report, err error) {
	hub, err := operations.NewClient(config)
	if err != nil {
		return report, err
	}
	if report, err = hub.Report(ctx); err != nil {
		// An agent's words for a wrong address, name or CA serve here too.
		if ca := config.CAData; len(ca) > 0 && config.ServerName == "" && config.Proxy == nil {
			if cause := (registration.Bootstrap{HubURL: config.Host, CAData: ca}).Reach(ctx); cause != nil {
				return report, cause
			}
		}
		return report, err
	}
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return report, err
	}
	if err := kube.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error(); err != nil {
		return report, fmt.Errorf("the hub is not ready; see its log: %w", err)
	}
	return report, nil
}

func (e *examination) checkCertificates(report operations.Report) {
	healthy := true
	for _, c := range report.Certificates {
		notice, cure := authorityNotice, "run 'controlplane certs rotate-ca'"
		switch c.Renewal {
		case operations.RenewedByHub:
			// It renews with a third left. Its validity starts early, by as much as a clock may be off.
			notice, cure = (c.Expires.Sub(c.Issued)-skewFailure)/6, "the hub has not renewed it; see its log"
		case operations.RenewedByUser:
			cure = "renew apiserver.caFile with the same key and restart the hub"
		case operations.Retiring:
			notice, cure = authorityNotice/6, "finish the rotation"
		}
		healthy = e.expiry("certificates", c.Name, c.Expires.Sub(report.Time), notice, cure) && healthy
	}
	if healthy {
		e.add("certificates", OK, "none is near its end")
	}
	if rotation := report.Rotation; rotation != nil {
		e.add("ca rotation", Warning, "it is under way, and %d clusters depend on the old CA: see 'controlplane certs list'", len(rotation.Waiting))
	}
}

func (e *examination) checkStorage(usage *etcd.Usage) {
	switch {
	case usage == nil:
		e.add("storage", OK, "etcd is external: watch its size, and defragment it, with its own tools")
	case usage.Refusing():
		e.add("storage", Failure, "%s", usage)
	case usage.Pressure == etcd.NearlyFull:
		e.add("storage", Warning, "%s", usage)
	case !usage.RoomForCopy() || usage.DiskFree < usage.Quota-usage.Size:
		e.add("storage", Warning, "%s, but its disk has only %s free: free space or enlarge the volume", usage, etcd.FormatSize(usage.DiskFree))
	default:
		e.add("storage", OK, "%s, and its disk has %s free", usage, etcd.FormatSize(usage.DiskFree))
	}
}

func (e *examination) checkSnapshots(report operations.Report) {
	snapshots := report.Snapshots
	switch age := report.Time.Sub(snapshots.Newest.Taken); {
	case snapshots.Failure != "":
		e.add("snapshots", Failure, "the last one failed: %s", snapshots.Failure)
	case snapshots.IntervalSeconds == 0:
		e.add("snapshots", Warning, "they are off: run 'controlplane backup' on a schedule of your own, or set --snapshot-interval")
	case snapshots.Newest.Path == "":
		e.add("snapshots", OK, "the first comes within minutes of the hub's start")
	case age.Seconds() > 2*snapshots.IntervalSeconds+time.Minute.Seconds():
		e.add("snapshots", Warning, "the newest is %s old: the hub takes one when it has run for a few minutes", duration.HumanDuration(age))
	default:
		e.add("snapshots", OK, "the newest is %s old", duration.HumanDuration(age))
	}
}

// checkAddress tries what the hub tells clusters to use.
func (e *examination) checkAddress(ctx context.Context, hub client.Reader) {
	published, err := enroll.ReadHub(ctx, hub)
	if err != nil {
		e.add("join address", Failure, "%v", err)
		return
	}
	err = registration.Bootstrap{HubURL: published.URL, CAData: published.CA}.Reach(ctx)
	status, _ := errors.AsType[registration.Status](err)
	switch {
	case status.Reason == registration.HubUnreachable: // clusters may have another route than we do
		e.add("join address", Warning, "from this machine: %v", err)
	case err != nil:
		e.add("join address", Failure, "%v", err)
	case published.Local:
		e.add("join address", Warning, "%s works, but not from other machines: for those, start the hub with --external-hostname", published.URL)
	default:
		e.add("join address", OK, "%s answers, with a certificate for that name from the hub's CA", published.URL)
	}
}

func (e *examination) checkFleet(ctx context.Context, hub client.Reader) {
	summary, err := fleet.Read(ctx, hub, "")
	if err != nil {
		e.add("clusters", Failure, "%v", err)
		return
	}
	e.fleet = &summary
	var troubled []string
	for _, cluster := range summary.Clusters {
		if len(cluster.Problems) > 0 {
			troubled = append(troubled, cluster.Name)
		}
	}
	if len(troubled) > 0 {
		e.add("clusters", Warning, "%d of %d need attention (%s): 'controlplane status' says why", len(troubled), len(summary.Clusters), some(troubled))
	} else {
		e.add("clusters", OK, "%d, and none needs attention", len(summary.Clusters))
	}
}
