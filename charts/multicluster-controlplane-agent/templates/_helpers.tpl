{{/* A namespace holds one agent, so names are fixed, and cluster-wide ones carry the namespace. */}}
{{- define "agent.name" }}multicluster-controlplane-agent{{ end }}

{{- define "agent.labels" -}}
{"app.kubernetes.io/name": "{{ template "agent.name" }}", "app.kubernetes.io/managed-by": {{ toJson .Release.Service }}, "multicluster-controlplane.open-cluster-management.io/agent-namespace": {{ toJson .Release.Namespace }}}
{{- end }}

{{- define "agent.metadata" -}}
metadata:
  name: {{ template "agent.name" }}
  namespace: {{ toJson .Release.Namespace }}
  labels: {{ template "agent.labels" . }}
{{- end }}

{{- define "agent.subjects" -}}
subjects:
- kind: ServiceAccount
  name: {{ template "agent.name" }}
  namespace: {{ toJson .Release.Namespace }}
{{- end }}

{{/* Keeps the users of two hubs apart, whose agents are in two namespaces. */}}
{{- define "agent.hubName" }}{{ if eq .Release.Namespace "multicluster-controlplane-agent" }}hub{{ else }}{{ .Release.Namespace }}{{ end }}{{ end }}

{{- define "agent.hubAdmins" -}}
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "multicluster-controlplane:{{ template "agent.hubName" . }}:admins"}
{{- end }}
