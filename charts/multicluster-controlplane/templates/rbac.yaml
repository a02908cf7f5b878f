{{- $name := include "hub.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hub.metadata" (list . "-sa") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hub.metadata" (list . "") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [services]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-kubeconfig, {{ $name }}-svc-kubeconfig]
    verbs: [get, update]
  {{- if .Values.route.enabled }}
  - apiGroups: [route.openshift.io]
    resources: [routes]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "hub.metadata" (list . "") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  {{- include "hub.subjects" . | nindent 2 }}
