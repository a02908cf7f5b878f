apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterprofiles.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names:
    kind: ClusterProfile
    listKind: ClusterProfileList
    plural: clusterprofiles
    singular: clusterprofile
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Healthy, type: string, jsonPath: '.status.conditions[?(@.type=="ControlPlaneHealthy")].status'}
    - {name: Kubernetes, type: string, jsonPath: .status.version.kubernetes}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: One cluster of an inventory, in the form that SIG Multicluster tools read.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            required: [clusterManager]
            properties:
              displayName: {type: string}
              clusterManager:
                description: The system that keeps this profile.
                type: object
                required: [name]
                properties:
                  name: {type: string}
                x-kubernetes-validations:
                - {rule: self == oldSelf, message: a profile cannot change its cluster manager}
          status:
            type: object
            properties:
              version:
                type: object
                properties:
                  kubernetes: {type: string}
              properties:
                description: Facts about the cluster. The hub fills them from its claims.
                type: array
                items:
                  type: object
                  required: [name, value]
                  properties:
                    name: {type: string, minLength: 1, maxLength: 253}
                    value: {type: string, minLength: 1, maxLength: 1024}
                    lastObservedTime: {type: string, format: date-time}
              accessProviders: &providers
                description: Ways to reach the cluster. The hub leaves them to others.
                type: array
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
                    cluster:
                      description: A cluster entry of a kubeconfig.
                      type: object
                      required: [server]
                      properties:
                        server: {type: string}
                        tls-server-name: {type: string}
                        proxy-url: {type: string}
                        certificate-authority: {type: string}
                        certificate-authority-data: {type: string, format: byte}
                        insecure-skip-tls-verify: {type: boolean}
                        disable-compression: {type: boolean}
                        extensions:
                          type: array
                          items:
                            type: object
                            required: [name, extension]
                            properties:
                              name: {type: string}
                              extension: {type: object, x-kubernetes-preserve-unknown-fields: true}
              credentialProviders: *providers
              conditions:
                type: array
                items:
                  type: object
                  required: [type, status, reason, message, lastTransitionTime]
                  properties:
                    type: {type: string, maxLength: 316}
                    status: {type: string, enum: ["True", "False", "Unknown"]}
                    reason: {type: string, minLength: 1, maxLength: 1024}
                    message: {type: string, maxLength: 32768}
                    lastTransitionTime: {type: string, format: date-time}
                    observedGeneration: {type: integer, format: int64, minimum: 0}
