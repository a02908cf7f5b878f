# The image that `make image` builds, controlplane:<version>, if empty.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []
# More than one needs etcd.mode=external.
replicas: 1

# Feature gates, as Name=true,Other=false.
features: ""
# Comma-separated users whose clusters are accepted without an administrator.
autoApprovalBootstrapUsers: ""

# Register the hosting cluster with the hub. Makes the pod cluster-admin there.
enableSelfManagement: false
# The UID of the host's kube-system namespace if empty.
selfManagementClusterName: ""
# Serve the hosting cluster's API through the hub; its administrators are cluster-admin there.
selfManagementTunnel: false
# Let users of the hosting cluster sign in to the hub, under prefixed names.
enableDelegatingAuthentication: false

apiserver:
  # The host name or IP address at which agents reach the hub. If empty: the
  # address of the load balancer or Route, else the name of the Service.
  externalHostname: ""
  # The port at that address. If 0: nodeport.port with a node port, else 443.
  externalPort: 0
  # Your own CA and its key, as PEM (use --set-file). Without them the hub makes
  # a CA on its first start and keeps it.
  ca: ""
  cakey: ""
  # Insist on a CA that the hub makes: refuses ca and cakey.
  generateCA: false

etcd:
  # embed keeps the data on the volume below; external uses servers.
  mode: embed
  servers: []
  # The release's namespace if empty.
  prefix: ""
  # PEM (use --set-file).
  ca: ""
  cert: ""
  certkey: ""

# The volume of embedded etcd. It stays when the release is uninstalled.
pvc:
  storageCapacity: 10Gi
  storageClassName: ""
  selector: {}

# Enable at most one of the next four. With none, the Service is a ClusterIP.
loadbalancer:
  enabled: false
  ip: ""
nodeport:
  # Needs apiserver.externalHostname.
  enabled: false
  port: 30443
ingress:
  # Needs apiserver.externalHostname, and a controller that passes TLS through:
  # agents sign in with client certificates.
  enabled: false
  className: ""
  annotations:
    nginx.ingress.kubernetes.io/ssl-passthrough: "true"
    nginx.ingress.kubernetes.io/backend-protocol: HTTPS
    haproxy.org/ssl-passthrough: "true"
route:
  enabled: false

service:
  annotations: {}

# Memory grows with the fleet, so there is no limit unless you set one.
resources:
  requests:
    cpu: 100m
    memory: 256Mi

# Added to the pod's context, which has fsGroup 10001 except on OpenShift.
securityContext: {}
containerSecurityContext:
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  privileged: false
  readOnlyRootFilesystem: true
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault

podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# More flags for `controlplane server`, and the files and variables they need.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
