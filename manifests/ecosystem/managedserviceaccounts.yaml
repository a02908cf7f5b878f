apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: managedserviceaccounts.authentication.open-cluster-management.io
spec:
  group: authentication.open-cluster-management.io
  scope: Namespaced
  names:
    kind: ManagedServiceAccount
    listKind: ManagedServiceAccountList
    plural: managedserviceaccounts
    singular: managedserviceaccount
  versions:
  - name: v1beta1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns: &columns
    - {name: Reported, type: string, jsonPath: '.status.conditions[?(@.type=="TokenReported")].status'}
    - {name: Expires, type: string, jsonPath: .status.expirationTimestamp}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema: &schema
      openAPIV3Schema:
        description: A ServiceAccount on the cluster of this namespace, with its token in a hub Secret of the same name.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            type: object
            required: [rotation]
            properties:
              rotation:
                type: object
                properties:
                  enabled:
                    description: Has no effect. Tokens always rotate.
                    type: boolean
                    default: true
                  validity:
                    description: How long each token lasts, such as 24h. The least is 10m.
                    type: string
                    default: 8640h0m0s
              ttlSecondsAfterCreation:
                description: The hub deletes the account this long after its creation.
                type: integer
                format: int32
                minimum: 1
          status:
            type: object
            properties:
              expirationTimestamp:
                description: When the current token expires. The cluster may grant less than was asked.
                type: string
                format: date-time
              tokenSecretRef:
                description: The Secret with the keys token and ca.crt.
                type: object
                required: [name, lastRefreshTimestamp]
                properties:
                  name: {type: string}
                  lastRefreshTimestamp: {type: string, format: date-time}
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
  - name: v1alpha1
    served: true
    storage: false
    deprecated: true
    subresources: {status: {}}
    additionalPrinterColumns: *columns
    schema: *schema
