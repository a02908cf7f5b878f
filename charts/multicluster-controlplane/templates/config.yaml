apiVersion: v1
kind: Secret
metadata:
  name: controlplane-config
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "hub.labels" . | nindent 4 }}
data:
  ocmconfig.yaml: {{ include "hub.config" . | b64enc }}
  {{- with .Values }}
  {{- range $file, $pem := dict "ca.crt" .apiserver.ca "ca.key" .apiserver.cakey "etcd-ca.crt" .etcd.ca "etcd.crt" .etcd.cert "etcd.key" .etcd.certkey }}
  {{- if $pem }}
  {{ $file }}: {{ b64enc $pem }}
  {{- end }}
  {{- end }}
  {{- end }}
