{{- if .Values.enableSelfManagement }}
{{- /* A ManifestWork may hold any kind. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "hub.globalName" . }}:self-management
  labels:
    {{- include "hub.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  {{- include "hub.subjects" . | nindent 2 }}
  {{- if .Values.selfManagementTunnel }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "multicluster-controlplane:{{ .Release.Namespace }}:admins"}
  {{- end }}
{{- end }}
