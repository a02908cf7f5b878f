package wire

// AddOnNamespace is where an add-on goes on a cluster unless it names another.
const AddOnNamespace = "open-cluster-management-agent-addon"

// Conditions of a ManagedClusterAddOn that OCM's API module has no names for.
const (
	AddOnTokenInfrastructure = "TokenInfrastructureReady"
	AddOnCertificateRotated  = "ClusterCertificateRotated"
	AddOnTokenRefreshed      = "TokenRefreshed"
)

// AddOnTokenReady is the message of a true AddOnTokenInfrastructure. Agents
// parse it for the account's namespace, name and UID.
const AddOnTokenReady = "ServiceAccount %s/%s (UID: %s) is ready"

// AddOnStalled is True on an install progression of a ClusterManagementAddOn
// while it waits for an administrator.
const AddOnStalled = "Stalled"

// AddOnAwaitsTurn is the message of a false Configured that needs nobody's attention.
const AddOnAwaitsTurn = "The cluster waits for its turn in the rollout."
