// Package operations is the protocol of a hub's endpoints for its
// administrators, which are not Kubernetes resources, and a client for them.
package operations

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/multicluster-controlplane/controlplane/pkg/backup"
	"github.com/multicluster-controlplane/controlplane/pkg/etcd"
)

// The endpoints. Only a user who may do anything on the hub may call them.
const (
	// BackupPath answers a POST with an archive.
	BackupPath = "/controlplane/backup"
	// ReportPath answers a GET with a Report.
	ReportPath = "/controlplane/report"
	// RotationPath starts a CA rotation on POST and finishes it on DELETE, and answers with a Report.
	RotationPath = "/controlplane/ca-rotation"

	// ClientOnlyParameter and ForceParameter are "true" or "false", for POST and DELETE.
	ClientOnlyParameter = "clientOnly"
	ForceParameter      = "force"
)

// Report is what a hub knows about its own upkeep.
type Report struct {
	// Time is the hub's clock.
	Time         time.Time     `json:"time"`
	Certificates []Certificate `json:"certificates"`
	// Rotation is nil unless one is under way.
	Rotation *Rotation `json:"rotation,omitempty"`
	// Database is nil with external etcd.
	Database  *etcd.Usage `json:"database,omitempty"`
	Snapshots Snapshots   `json:"snapshots"`
}

// Renewal says who replaces a certificate.
type Renewal string

// The ways in which a certificate is replaced.
const (
	RenewedByHub      Renewal = "automatic"
	RenewedByRotation Renewal = "certs rotate-ca"
	RenewedByUser     Renewal = "by you (apiserver.caFile)"
	Retiring          Renewal = "retiring"
)

// Certificate is one of the hub's own.
type Certificate struct {
	Name    string    `json:"name"`
	Issued  time.Time `json:"issued"`
	Expires time.Time `json:"expires"`
	Renewal Renewal   `json:"renewal"`
	// Hash is the --ca-hash of a server CA.
	Hash string `json:"hash,omitempty"`
}

// Rotation is a change of CAs during its overlap.
type Rotation struct {
	// ID tells this rotation from others.
	ID      string    `json:"id"`
	Started time.Time `json:"started"`
	// Waiting are the clusters that would be locked out if it finished now.
	Waiting []Dependent `json:"waiting"`
}

// Snapshots is the state of the scheduled backups.
type Snapshots struct {
	// IntervalSeconds is 0 if they are off.
	IntervalSeconds float64         `json:"intervalSeconds"`
	Newest          backup.Snapshot `json:"newest,omitzero"`
	// Failure is why the last attempt failed.
	Failure string `json:"failure,omitempty"`
}

// Client calls the endpoints.
type Client struct{ rest rest.Interface }

// NewClient contacts no server.
func NewClient(config *rest.Config) (Client, error) {
	config = rest.CopyConfig(config)
	config.DisableCompression = true
	config.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	client, err := rest.UnversionedRESTClientFor(config)
	return Client{rest: client}, err
}

// Backup writes an archive to out, and fails unless all of it arrived intact.
func (c Client) Backup(ctx context.Context, out io.Writer) (size int64, err error) {
	stream, err := c.rest.Post().AbsPath(BackupPath).Stream(ctx)
	if err != nil {
		return 0, explain(err)
	}
	defer func() { _ = stream.Close() }()
	if size, err = backup.Copy(out, stream); errors.Is(err, backup.ErrDamaged) {
		return size, errors.New("the hub broke the backup off: see its log, and try again")
	}
	return size, err
}

// Report asks for the hub's state.
func (c Client) Report(ctx context.Context) (Report, error) {
	return decode(c.rest.Get().AbsPath(ReportPath).Do(ctx))
}

// StartRotation makes new CAs, and keeps honouring the old ones.
func (c Client) StartRotation(ctx context.Context, clientOnly bool) (Report, error) {
	return decode(c.rest.Post().AbsPath(RotationPath).Param(ClientOnlyParameter, strconv.FormatBool(clientOnly)).Do(ctx))
}

// FinishRotation retires the old CAs: unless forced, only if nobody depends on them.
func (c Client) FinishRotation(ctx context.Context, force bool) (Report, error) {
	return decode(c.rest.Delete().AbsPath(RotationPath).Param(ForceParameter, strconv.FormatBool(force)).Do(ctx))
}

func decode(result rest.Result) (report Report, err error) {
	if err := result.Error(); err != nil {
		return report, explain(err)
	}
	body, _ := result.Raw()
	if json.Unmarshal(body, &report) != nil || report.Time.IsZero() {
		return report, errNoHub
	}
	return report, nil
}

var errNoHub = errors.New("this server is not a hub of this program: check --kubeconfig and --context")

func explain(err error) error {
	switch {
	case apierrors.IsNotFound(err):
		return errNoHub
	case apierrors.IsForbidden(err):
		return fmt.Errorf("only an administrator of the hub may do this; use its admin.kubeconfig: %w", err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the hub does not take these credentials; if they are a copy of admin.kubeconfig, it has expired or predates a CA rotation, so copy it again: %w", err)
	}
	return err
}
