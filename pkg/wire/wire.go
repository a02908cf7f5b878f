// Package wire holds the names that this project adds to the OCM API and that
// more than one of its parts must agree on.
package wire

// Prefix starts every label and annotation key of our own.
const Prefix = "multicluster-controlplane.open-cluster-management.io/"

// SelfManagementLabel marks the ManagedCluster that hosts the hub.
const SelfManagementLabel = Prefix + "selfmanagement"

// BootstrapGroup holds everybody who may ask to join a cluster.
const BootstrapGroup = "system:bootstrappers:managedcluster"

// LocalSpokeUserPrefix starts the name under which an agent inside the hub
// process asks to join.
const LocalSpokeUserPrefix = "system:controlplane:local-spoke:"

// LocalSpokeUser returns the user that may join the named cluster unapproved.
func LocalSpokeUser(cluster string) string { return LocalSpokeUserPrefix + cluster }

// Condition types. Each is True while something waits for an administrator,
// and its message gives the cause and the cure.
const (
	// CSRHeld is on a CertificateSigningRequest that the hub will not sign yet.
	CSRHeld = "Held"
	// WorkHeld is on a ManifestWork whose spec the agent will not apply yet.
	WorkHeld = "Held"
	// WorkDrifted is on a ManifestWork whose object another writer keeps changing.
	WorkDrifted = "Drifted"
	// WorkPruning is on a ManifestWork that an object has left without going yet.
	WorkPruning = "Pruning"
	// ClusterWorksRetained is on a ManagedCluster that still runs works which
	// the hub no longer has.
	ClusterWorksRetained = "WorksRetained"
)

// AddressIsLocal is "true" on the cluster-info ConfigMap when its address works
// only on the hub's own machine, or in its container or cluster.
const AddressIsLocal = Prefix + "address-is-local"

// RotationClaim is the cluster claim in which an agent confirms, during a CA
// rotation, that it no longer needs the old CAs. Its value names the new client CA.
const RotationClaim = "ca-rotation.multicluster-controlplane.open-cluster-management.io"
