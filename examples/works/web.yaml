# A namespace and a Deployment, with the number of ready replicas reported back.
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: web
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: Namespace
        metadata: {name: example-web}
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {namespace: example-web, name: web}
        spec:
          replicas: 2
          selector:
            matchLabels: {app: web}
          template:
            metadata:
              labels: {app: web}
            spec:
              containers:
                - {name: web, image: "nginx:1.29"}
  manifestConfigs:
    - resourceIdentifier: {group: apps, resource: deployments, namespace: example-web, name: web}
      feedbackRules:
        - type: WellKnownStatus
