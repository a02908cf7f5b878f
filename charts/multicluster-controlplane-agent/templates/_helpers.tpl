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
