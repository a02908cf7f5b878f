# An add-on that writes its cluster's time into a ConfigMap on the hub, once a minute.
# Apply this file to the hub, then label clusters with reporter=enabled.
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: ClusterManagementAddOn
metadata:
  name: reporter
spec:
  addOnMeta:
    displayName: Reporter
    description: Writes each cluster's time into its namespace on the hub.
  supportedConfigs:
  - group: addon.open-cluster-management.io
    resource: addontemplates
    defaultConfig: {name: reporter}
  - group: addon.open-cluster-management.io
    resource: addondeploymentconfigs
    defaultConfig: {namespace: default, name: reporter}
  installStrategy:
    type: Placements
    placements:
    - namespace: default
      name: reporter
      rolloutStrategy:
        type: Progressive
        progressive: {maxConcurrency: 1, progressDeadline: 10m}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata:
  namespace: default
  name: global
spec:
  clusterSet: global
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  namespace: default
  name: reporter
spec:
  predicates:
  - requiredClusterSelector:
      labelSelector:
        matchLabels: {reporter: enabled}
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: AddOnDeploymentConfig
metadata:
  namespace: default
  name: reporter
spec:
  agentInstallNamespace: reporter
  customizedVariables:
  - {name: GREETING, value: hello}
---
# What the add-on may do on the hub, in its own cluster's namespace alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reporter
rules:
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, create, patch]
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: AddOnTemplate
metadata:
  name: reporter
spec:
  addonName: reporter
  registration:
  - type: KubeClient
    kubeClient:
      hubPermissions:
      - type: CurrentCluster
        currentCluster: {clusterRoleName: reporter}
  agentSpec:
    workload:
      manifests:
      - apiVersion: v1
        kind: Namespace
        metadata:
          name: reporter
      - apiVersion: apps/v1
        kind: Deployment
        metadata:
          namespace: reporter
          name: reporter
        spec:
          selector:
            matchLabels: {app: reporter}
          template:
            metadata:
              labels: {app: reporter}
            spec:
              automountServiceAccountToken: false
              securityContext: {runAsNonRoot: true, runAsUser: 65532}
              containers:
              - name: reporter
                image: alpine/kubectl:1.34.1
                env:
                - {name: GREETING, value: "{{GREETING}}"}
                - {name: HOME, value: /tmp}
                # The hub adds HUB_KUBECONFIG and CLUSTER_NAME, and mounts the credential.
                command:
                - sh
                - -c
                - |
                  export KUBECONFIG="$HUB_KUBECONFIG"
                  while true; do
                    kubectl create configmap report -n "$CLUSTER_NAME" --dry-run=client -o yaml \
                      --from-literal=greeting="$GREETING" --from-literal=time="$(date -u)" | kubectl apply -f -
                    sleep 60
                  done
