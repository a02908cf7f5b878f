{{- if .Values.route.enabled }}
apiVersion: route.openshift.io/v1
kind: Route
metadata:
  {{- include "hub.metadata" (list . "") | nindent 2 }}
spec:
  {{- if .Values.apiserver.externalHostname }}
  host: {{ include "hub.externalHost" . | quote }}
  {{- end }}
  to: {kind: Service, name: {{ include "hub.name" . }}}
  port: {targetPort: app}
  tls: {termination: passthrough, insecureEdgeTerminationPolicy: None}
{{- end }}
