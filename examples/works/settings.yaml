# Settings that outlive the work, with one value that each cluster may change.
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: settings
spec:
  deleteOption:
    propagationPolicy: Orphan
  workload:
    manifests:
      - apiVersion: v1
        kind: ConfigMap
        metadata: {namespace: default, name: example-settings}
        data: {region: west, logLevel: info}
  manifestConfigs:
    - resourceIdentifier: {resource: configmaps, namespace: default, name: example-settings}
      updateStrategy:
        type: ServerSideApply
        serverSideApply:
          force: true
          ignoreFields:
            - condition: OnSpokePresent
              jsonPointers: [/data/logLevel]
      feedbackRules:
        - type: JSONPaths
          jsonPaths:
            - {name: logLevel, path: .data.logLevel}
      conditionRules:
        - condition: Debugging
          type: CEL
          celExpressions: ['object.data.logLevel == "debug"']
