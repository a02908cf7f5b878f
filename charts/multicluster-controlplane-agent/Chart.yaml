apiVersion: v2
name: multicluster-controlplane-agent
description: The agent that joins a cluster to an Open Cluster Management hub
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [multicluster, open-cluster-management]
