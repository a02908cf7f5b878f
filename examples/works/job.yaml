# A Job that runs once. The hub deletes the work five seconds after it ends.
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: job
spec:
  deleteOption:
    propagationPolicy: Foreground
    ttlSecondsAfterFinished: 5
  workload:
    manifests:
      - apiVersion: batch/v1
        kind: Job
        metadata: {namespace: default, name: example-job}
        spec:
          template:
            spec:
              restartPolicy: Never
              containers:
                - {name: task, image: "busybox:1.37", command: [echo, done]}
  manifestConfigs:
    - resourceIdentifier: {group: batch, resource: jobs, namespace: default, name: example-job}
      conditionRules:
        - {condition: Complete, type: WellKnownConditions}
