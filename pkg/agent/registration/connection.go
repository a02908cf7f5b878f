package registration

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certificatesclient "k8s.io/client-go/kubernetes/typed/certificates/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	eventsclient "k8s.io/client-go/kubernetes/typed/events/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	clusterclient "open-cluster-management.io/api/client/cluster/clientset/versioned/typed/cluster/v1"
	workclient "open-cluster-management.io/api/client/work/clientset/versioned/typed/work/v1"
	clusterv1 "open-cluster-management.io/api/cluster/v1"

	"github.com/multicluster-controlplane/controlplane/pkg/version"
)

const (
	// contactTimeout limits the first request of a connection, so that a hub
	// that does not answer is reported promptly.
	contactTimeout = 6 * time.Second
	// requestTimeout limits any other request that is not a watch.
	requestTimeout = 30 * time.Second
)

// connection is the way to the hub for one credential. Its clients, and any
// made from its config, share one transport, which notices what goes wrong.
type connection struct {
	config   *rest.Config
	clusters clusterclient.ClusterV1Interface
	requests certificatesclient.CertificatesV1Interface
	leases   coordinationclient.CoordinationV1Interface
	events   eventsclient.EventsV1Interface
	works    workclient.WorkV1Interface

	// broken is raised when the network fails or the hub rejects the credential.
	broken signal
	// doubtful is raised when a request is forbidden or times out.
	doubtful signal
	// announced is raised when announcement, the hub's word on its CAs, changes.
	announced    signal
	announcement atomic.Pointer[string]

	// direct is what the transport was made from.
	direct    *rest.Config
	transport http.RoundTripper
	dialer    *connrotation.Dialer
}

func connect(config *rest.Config) (*connection, error) {
	c := &connection{direct: config, broken: newSignal(), doubtful: newSignal(), announced: newSignal()}
	c.dialer = connrotation.NewDialer((&net.Dialer{Timeout: requestTimeout}).DialContext)
	config = rest.CopyConfig(config)
	config.DisableCompression = true // a compressed watch costs the hub a compressor for as long as it lasts
	if config.Transport == nil && config.Dial == nil {
		config.Dial = c.dialer.DialContext
	}
	var err error
	if c.transport, err = rest.TransportFor(config); err != nil {
		return nil, err
	}
	c.config = &rest.Config{Host: config.Host, Transport: c, QPS: -1, UserAgent: "controlplane-agent/" + version.Release}
	var errs [5]error
	c.clusters, errs[0] = clusterclient.NewForConfig(c.config)
	c.requests, errs[1] = certificatesclient.NewForConfig(c.config)
	c.leases, errs[2] = coordinationclient.NewForConfig(c.config)
	c.events, errs[3] = eventsclient.NewForConfig(c.config)
	c.works, errs[4] = workclient.NewForConfig(c.config)
	return c, errors.Join(errs[:]...)
}

func (c *connection) close() { c.dialer.CloseAll() }

// getCluster does not retry, unlike the typed client: the caller does, and
// reports the cause meanwhile.
func (c *connection) getCluster(ctx context.Context, name string, timeout time.Duration) (*clusterv1.ManagedCluster, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	cluster := &clusterv1.ManagedCluster{}
	return cluster, c.clusters.RESTClient().Get().Resource("managedclusters").Name(name).MaxRetries(0).Do(ctx).Into(cluster)
}

func (c *connection) mayReadWorks(ctx context.Context, cluster string) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := c.works.ManifestWorks(cluster).List(ctx, metav1.ListOptions{Limit: 1})
	return err == nil
}

// RoundTrip implements http.RoundTripper.
func (c *connection) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		c.noteFailure(request.Context())
		return nil, err
	}
	c.noteAnnouncement(response)
	switch response.StatusCode {
	case http.StatusUnauthorized:
		c.broken.raise()
	case http.StatusForbidden:
		c.doubtful.raise()
	}
	response.Body = &watchedBody{ReadCloser: response.Body, failed: func() { c.noteFailure(request.Context()) }}
	return response, nil
}

func (c *connection) noteFailure(request context.Context) {
	switch err := request.Err(); {
	case err == nil:
		c.broken.raise()
	case errors.Is(err, context.DeadlineExceeded):
		c.doubtful.raise()
	}
}

// watchedBody notices a response, above all a watch, that is cut off.
type watchedBody struct {
	io.ReadCloser
	failed func()
	closed atomic.Bool
}

func (b *watchedBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) && !b.closed.Load() {
		b.failed()
	}
	return n, err
}

func (b *watchedBody) Close() error {
	b.closed.Store(true)
	return b.ReadCloser.Close()
}
