# The cluster's name on the hub. Required.
clusterName: ""

# `controlplane token create` on the hub prints the address, the hash and a token.
hub:
  url: ""
  caHash: ""
  # The hub's CA as PEM (use --set-file), in place of caHash.
  ca: ""

# The agent needs a token only to join. Give it here, or name a Secret of yours
# in the release's namespace that has it under the key `token`.
token: ""
tokenSecret: ""
# Or, in place of hub and token, a Secret with the key `kubeconfig`.
bootstrapKubeconfigSecret: ""

# The proxy for the way to the hub, as in HTTPS_PROXY.
httpsProxy: ""

# What the hub may do in this cluster. With both lists empty it may do anything
# (cluster-admin); otherwise only what they allow.
rbac:
  # Names of ClusterRoles.
  clusterRoles: []
  # Rules, as in a ClusterRole.
  rules: []

# Whether the hub's users can reach this cluster's API through the hub: its
# administrators with the rights above, others as far as RBAC here names them.
# `auto` is on unless rbac narrows the rights. `true` lets the agent impersonate
# any user and group; `false` turns the tunnel off.
tunnel: auto

# The image that `make image` builds, controlplane:<version>, if empty.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# More flags for `controlplane agent`.
extraArgs: []

resources:
  requests:
    cpu: 10m
    memory: 64Mi
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
