{{- with .Values }}
{{- if not .clusterName }}
  {{- fail "clusterName is missing: choose the name that this cluster gets on the hub" }}
{{- else if .bootstrapKubeconfigSecret }}
  {{- if or .hub.url .hub.caHash .hub.ca .token .tokenSecret }}
    {{- fail "bootstrapKubeconfigSecret holds the hub's address, its CA and the token: leave out hub, token and tokenSecret" }}
  {{- end }}
{{- else if not .hub.url }}
  {{- fail "hub.url is missing: 'controlplane token create' on the hub prints it" }}
{{- else if eq (not .hub.caHash) (not .hub.ca) }}
  {{- fail "set one of hub.caHash and hub.ca: 'controlplane token create' on the hub prints the hash" }}
{{- else if and .token .tokenSecret }}
  {{- fail "set token or tokenSecret, not both" }}
{{- end }}
{{- end }}
