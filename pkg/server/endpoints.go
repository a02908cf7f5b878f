package server

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/monitoring"
	"github.com/multicluster-controlplane/controlplane/pkg/operations"
	"github.com/multicluster-controlplane/controlplane/pkg/pki"
)

// namedDependents is how many clusters a refusal lists.
const namedDependents = 5

// endpoints returns, by path, what the hub serves beside the Kubernetes API.
// Callers have passed RBAC for the path.
func (s *server) endpoints() map[string]http.Handler {
	return map[string]http.Handler{
		"/metrics":              monitoring.Handler(s.store, s.report),
		operations.BackupPath:   s.forAdmins(methods{http.MethodPost: s.serveBackup}),
		operations.ReportPath:   s.forAdmins(methods{http.MethodGet: s.serveReport}),
		operations.RotationPath: s.forAdmins(methods{http.MethodPost: s.startRotation, http.MethodDelete: s.finishRotation}),
	}
}

type methods map[string]func(http.ResponseWriter, *http.Request) error

// forAdmins asks for every right: a backup holds the keys to all of them, and
// roles for monitoring often allow every path.
func (s *server) forAdmins(handlers methods) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, _ := request.UserFrom(r.Context())
		decision, _, err := s.rights.Authorize(r.Context(), authorizer.AttributesRecord{User: caller, Verb: "*", APIGroup: "*", Resource: "*", ResourceRequest: true})
		switch handler := handlers[r.Method]; {
		case decision != authorizer.DecisionAllow:
			err = refusal(http.StatusForbidden, metav1.StatusReasonForbidden, errors.Join(errors.New("this needs all rights on all resources, as cluster-admin has them"), err))
		case handler == nil:
			err = refusal(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, fmt.Errorf("%s does not take %s", r.URL.Path, r.Method))
		default:
			err = handler(w, r)
		}
		if err != nil {
			refuse(w, err)
		}
	})
}

func refusal(code int32, reason metav1.StatusReason, cause error) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: cause.Error()}}
}

func conflict(cause error) error {
	return refusal(http.StatusConflict, metav1.StatusReasonConflict, cause)
}

func callerName(r *http.Request) string {
	caller, _ := request.UserFrom(r.Context())
	return caller.GetName()
}

func (s *server) serveBackup(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/octet-stream")
	// The status is long sent when this fails; the client misses the checksum.
	if err := s.writeBackup(r.Context(), w); err == nil {
		s.opts.Log.Info("Served a backup", "user", callerName(r))
	} else if r.Context().Err() == nil {
		s.opts.Log.Error("Could not finish a backup", "err", err)
	}
	return nil
}

func (s *server) serveReport(w http.ResponseWriter, r *http.Request) error {
	report, err := s.report(r.Context())
	if err == nil {
		responsewriters.WriteRawJSON(http.StatusOK, report, w)
	}
	return err
}

func (s *server) startRotation(w http.ResponseWriter, r *http.Request) error {
	if err := s.keys.reload(r.Context()); err != nil {
		return err
	}
	state := s.keys.get()
	next, err := state.Rotated(r.URL.Query().Get(operations.ClientOnlyParameter) == "true", time.Now())
	if err != nil {
		return conflict(err)
	}
	return s.changeKeys(w, r, state, next, "A CA rotation has started")
}

func (s *server) finishRotation(w http.ResponseWriter, r *http.Request) error {
	if err := s.keys.reload(r.Context()); err != nil {
		return err
	}
	state := s.keys.get()
	if state.Rotation == nil {
		return conflict(errors.New("no rotation is under way: 'controlplane certs rotate-ca' starts one"))
	}
	if r.URL.Query().Get(operations.ForceParameter) != "true" {
		if err := s.checkRetirement(r, state); err != nil {
			return err
		}
	}
	return s.changeKeys(w, r, state, state.Retired(), "The CA rotation has finished")
}

func (s *server) checkRetirement(r *http.Request, state *keyState) error {
	rotation, err := s.rotation(r.Context(), state)
	if err != nil {
		return err
	}
	if count := len(rotation.Waiting); count > 0 {
		var names []string
		for _, dependent := range rotation.Waiting[:min(count, namedDependents)] {
			names = append(names, dependent.Cluster)
		}
		if count > namedDependents {
			names = append(names, fmt.Sprintf("and %d more", count-namedDependents))
		}
		return conflict(fmt.Errorf("these clusters still depend on the old CA: %s; 'controlplane certs list' says why, and --force locks them out until they join again", strings.Join(names, ", ")))
	}
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 && bytes.Equal(r.TLS.PeerCertificates[0].AuthorityKeyId, state.Rotation.OldClientCA[0].SubjectKeyId) {
		return conflict(errors.New("the kubeconfig that you use still depends on the old CA: copy admin.kubeconfig from the hub again, and repeat this with it"))
	}
	return nil
}

func (s *server) changeKeys(w http.ResponseWriter, r *http.Request, from *keyState, next pki.Keyring, news string) error {
	if err := s.keys.replace(r.Context(), from, next); err != nil {
		return err
	}
	s.opts.Log.Info(news, "user", callerName(r))
	// Earlier snapshots hold CAs that agents are about to drop.
	raise(s.snapshotDue)
	if err := s.publisher.publish(r.Context(), s.hub.GetClient()); err != nil {
		return fmt.Errorf("the keys have changed, but the hub could not publish them yet, and keeps trying: %w", err)
	}
	return s.serveReport(w, r)
}

func (s *server) rotation(ctx context.Context, state *keyState) (*operations.Rotation, error) {
	var clusters clusterv1.ManagedClusterList
	if err := s.store.List(ctx, &clusters, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	id := state.Announcement().ClientCA
	return &operations.Rotation{ID: id, Started: state.Rotation.Started, Waiting: operations.Dependents(clusters.Items, id)}, nil
}

func (s *server) report(ctx context.Context) (report operations.Report, err error) {
	state := s.keys.get()
	report.Certificates = s.certificates(state)
	if state.Rotation != nil {
		if report.Rotation, err = s.rotation(ctx, state); err != nil {
			return report, err
		}
	}
	if space := s.database.Space; space != nil && s.ready.Load() {
		report.Database = new(space.Usage(ctx))
	}
	report.Snapshots = operations.Snapshots{IntervalSeconds: max(0, s.opts.SnapshotInterval).Seconds(), Newest: s.snapshots().Newest()}
	if failure := s.snapshotFailure.Load(); failure != nil {
		report.Snapshots.Failure = *failure
	}
	report.Time = time.Now().UTC()
	return report, nil
}

func (s *server) certificates(state *keyState) []operations.Certificate {
	describe := func(name string, cert *x509.Certificate, renewal operations.Renewal) operations.Certificate {
		described := operations.Certificate{Name: name, Issued: cert.NotBefore, Expires: cert.NotAfter, Renewal: renewal}
		if strings.HasSuffix(name, "server-ca") {
			described.Hash = pki.Certificates{cert}.Pins()[0]
		}
		return described
	}
	renewal := operations.RenewedByRotation
	if state.Supplied {
		renewal = operations.RenewedByUser
	}
	leaves := s.publisher.leaves.Load()
	all := []operations.Certificate{
		describe("server-ca", state.ServerCA.Cert(), renewal),
		describe("client-ca", state.ClientCA.Cert(), operations.RenewedByRotation),
		describe("serving", leaves.serving, operations.RenewedByHub),
		describe("admin", leaves.admin, operations.RenewedByHub),
	}
	if rotation := state.Rotation; rotation != nil {
		if len(rotation.Bridge) > 0 {
			all = append(all, describe("old-server-ca", rotation.Bridge[1], operations.Retiring))
		}
		all = append(all, describe("old-client-ca", rotation.OldClientCA[0], operations.Retiring))
	}
	return all
}
