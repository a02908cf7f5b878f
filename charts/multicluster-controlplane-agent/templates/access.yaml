{{- $mode := print .Values.tunnel }}
{{- $narrowed := or .Values.rbac.clusterRoles .Values.rbac.rules }}
{{- $tunnel := or (eq $mode "on" "true") (and (eq $mode "auto") (not $narrowed)) -}}
apiVersion: v1
kind: ServiceAccount
{{ template "agent.metadata" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ template "agent.metadata" . }}
rules:
# The agent's credential and its desired state.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ template "agent.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ template "agent.name" }}}
{{ template "agent.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "{{ template "agent.name" }}:{{ .Release.Namespace }}"
  labels: {{ template "agent.labels" . }}
rules:
- apiGroups: [""]
  resources: [nodes, namespaces]
  verbs: [get, list, watch]
- apiGroups: [cluster.open-cluster-management.io]
  resources: [clusterclaims]
  verbs: [get, list, watch]
- apiGroups: [work.open-cluster-management.io]
  resources: [appliedmanifestworks, appliedmanifestworks/status, appliedmanifestworks/finalizers]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, list, watch, create]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [appliedmanifestworks.work.open-cluster-management.io, clusterclaims.cluster.open-cluster-management.io]
  verbs: [update]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- range .Values.rbac.rules }}
- {{ toJson . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "{{ template "agent.name" }}:{{ .Release.Namespace }}"
  labels: {{ template "agent.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ template "agent.name" }}:{{ .Release.Namespace }}"}
{{ template "agent.subjects" . }}
{{- if and $tunnel .Values.rbac.rules }}
{{ template "agent.hubAdmins" . }}
{{- end }}
{{- $roles := .Values.rbac.clusterRoles }}
{{- if not (or $roles .Values.rbac.rules) }}{{ $roles = list "cluster-admin" }}{{ end }}
{{- range $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ printf "multicluster-controlplane-agent:%s:%s" $.Release.Namespace . | toJson }}
  labels: {{ template "agent.labels" $ }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ toJson . }}}
{{ template "agent.subjects" $ }}
{{- if $tunnel }}
{{ template "agent.hubAdmins" $ }}
{{- end }}
{{- end }}
{{- if and $tunnel $narrowed }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "{{ template "agent.name" }}-tunnel:{{ .Release.Namespace }}"
  labels: {{ template "agent.labels" . }}
rules:
# RBAC cannot limit this to a prefix; the agent does.
- apiGroups: [""]
  resources: [users, groups]
  verbs: [impersonate]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "{{ template "agent.name" }}-tunnel:{{ .Release.Namespace }}"
  labels: {{ template "agent.labels" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ template "agent.name" }}-tunnel:{{ .Release.Namespace }}"}
{{ template "agent.subjects" . }}
{{- end }}
