{{/* Names are fixed, as users' scripts expect: a namespace holds one hub. */}}
{{- define "hub.name" -}}multicluster-controlplane{{- end }}

{{/* Objects outside the namespace carry its name, so releases share nothing. */}}
{{- define "hub.globalName" -}}
open-cluster-management:{{ include "hub.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "hub.selector" -}}
app: {{ include "hub.name" . }}
{{- end }}

{{- define "hub.labels" -}}
{{ include "hub.selector" . }}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of a namespaced object, given the context and a name suffix. */}}
{{- define "hub.metadata" -}}
{{- $root := first . -}}
name: {{ include "hub.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "hub.labels" $root | nindent 2 }}
{{- end }}

{{- define "hub.subjects" -}}
- kind: ServiceAccount
  name: {{ include "hub.name" . }}-sa
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* apiserver.externalHostname as a URL with a port; empty if it is not set. */}}
{{- define "hub.externalURL" -}}
{{- with .Values.apiserver.externalHostname | trimPrefix "https://" | trimSuffix "/" -}}
  {{- $host := ternary (printf "[%s]" .) . (regexMatch "^[0-9a-fA-F.]*(:[0-9a-fA-F.]*){2,}$" .) -}}
  {{- $port := $.Values.apiserver.externalPort | default (ternary $.Values.nodeport.port 443 $.Values.nodeport.enabled) -}}
  https://{{ $host }}{{ if not (regexMatch ":[0-9]+$" $host) }}:{{ int $port }}{{ end }}
{{- end }}
{{- end }}

{{- define "hub.externalHost" -}}
{{ (urlParse (include "hub.externalURL" .)).hostname }}
{{- end }}

{{- define "hub.config" -}}
dataDirectory: /data
{{- if .Values.apiserver.ca }}
apiserver:
  caFile: /controlplane_config/ca.crt
  caKeyFile: /controlplane_config/ca.key
{{- end }}
{{- with .Values.etcd }}
etcd:
  mode: {{ .mode }}
  {{- if eq .mode "external" }}
  servers: {{ toJson .servers }}
  prefix: {{ .prefix | default (printf "/%s" $.Release.Namespace) | quote }}
  {{- if .ca }}
  caFile: /controlplane_config/etcd-ca.crt
  {{- end }}
  {{- if .cert }}
  certFile: /controlplane_config/etcd.crt
  keyFile: /controlplane_config/etcd.key
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
