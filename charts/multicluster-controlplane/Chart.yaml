apiVersion: v2
name: multicluster-controlplane
description: An Open Cluster Management hub in one pod
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [multicluster, open-cluster-management]
