package addon

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "open-cluster-management.io/api/cluster/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/multicluster-controlplane/controlplane/pkg/apis/accountv1beta1"
	"github.com/multicluster-controlplane/controlplane/pkg/identity"
	"github.com/multicluster-controlplane/controlplane/pkg/standing"
	"github.com/multicluster-controlplane/controlplane/pkg/wire"
)

// credential is the Secret in which an add-on finds what one signer has issued.
type credential struct {
	id                identity.AddOn
	namespace, signer string
}

func (c credential) object() object {
	return object{Resource: secrets, Namespace: c.namespace, Name: c.id.SecretName(c.signer)}
}

// load returns the Secret, with no UID if it is yet to be made.
func (c credential) load(ctx context.Context, w *worker) (*corev1.Secret, error) {
	name := c.id.SecretName(c.signer)
	secret, err := w.spoke.core.Secrets(c.namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.Secret{Namespace: c.namespace, Name: name}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read Secret %s/%s: %w", c.namespace, name, err)
	}
	return secret, nil
}

// store makes files the content of the Secret. User is nil unless they are for the hub's API.
func (c credential) store(ctx context.Context, w *worker, secret *corev1.Secret, files map[string][]byte, user *clientcmdapi.AuthInfo) (err error) {
	files["cluster-name"] = []byte(c.id.Cluster)
	if user != nil {
		config := clientcmdapi.Config{
			Clusters: map[string]*clientcmdapi.Cluster{"hub": w.Endpoint.DeepCopy()},
			Contexts: map[string]*clientcmdapi.Context{"hub": {Cluster: "hub", AuthInfo: c.id.Name, Namespace: c.id.Cluster}}, CurrentContext: "hub",
		}
		// The CA goes in as data, and the user's files stay files.
		if err := clientcmdapi.FlattenConfig(&config); err != nil {
			return fmt.Errorf("read the hub's CA: %w", err)
		}
		config.AuthInfos = map[string]*clientcmdapi.AuthInfo{c.id.Name: user}
		if files["kubeconfig"], err = clientcmd.Write(config); err != nil {
			return err
		}
	}
	if maps.EqualFunc(files, secret.Data, bytes.Equal) {
		return nil
	}
	secret.Data = files
	if secret.UID != "" {
		_, err = w.spoke.core.Secrets(c.namespace).Update(ctx, secret, metav1.UpdateOptions{})
	} else {
		// Any other namespace comes with the add-on's own manifests.
		err = w.create(ctx, c.namespace, c.namespace == wire.AddOnNamespace, func() error {
			_, err := w.spoke.core.Secrets(c.namespace).Create(ctx, secret, metav1.CreateOptions{})
			return err
		})
	}
	if err != nil {
		return fmt.Errorf("write Secret %s/%s: %w", c.namespace, secret.Name, err)
	}
	return nil
}

// create makes an object, and its namespace if that is missing and the agent's to make.
func (f *follower) create(ctx context.Context, namespace string, ours bool, create func() error) error {
	if err := create(); !ours || !apierrors.IsNotFound(err) {
		return err
	}
	_, err := f.spoke.core.Namespaces().Create(ctx, &corev1.Namespace{Name: namespace}, metav1.CreateOptions{})
	if client.IgnoreAlreadyExists(err) != nil {
		return err
	}
	return create()
}

// remove deletes what a duty has left.
func (f *follower) remove(ctx context.Context, o object, cluster *clusterv1.ManagedCluster) (err error) {
	// The removal of the cluster may end the connection at any moment.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
	defer cancel()
	if o.Resource == secrets {
		err = f.spoke.core.Secrets(o.Namespace).Delete(ctx, o.Name, metav1.DeleteOptions{})
	} else if cluster.DeletionTimestamp == nil || !standing.Marked(cluster, standing.KeepWorkloadsAnnotation) {
		var account *corev1.ServiceAccount
		if account, err = f.spoke.core.ServiceAccounts(o.Namespace).Get(ctx, o.Name, metav1.GetOptions{}); err == nil && accountv1beta1.Holds(account) {
			err = f.spoke.core.ServiceAccounts(o.Namespace).Delete(ctx, o.Name, *metav1.NewPreconditionDeleteOptions(string(account.UID)))
		}
	}
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete %s %s/%s: %w", o.Resource, o.Namespace, o.Name, err)
	}
	return nil
}

// untilRenewal returns the time until a fifth of a credential's life is left.
func untilRenewal(issued, expires time.Time) time.Duration {
	return time.Until(expires.Add(-expires.Sub(issued) / 5))
}
