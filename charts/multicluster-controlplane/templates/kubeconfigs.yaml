{{- /*
The hub fills these in. Creating them here spares it the right to create
Secrets, which no name can limit, and removes them with the release.
*/ -}}
{{- range list "-kubeconfig" "-svc-kubeconfig" }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "hub.metadata" (list $ .) | nindent 2 }}
{{- end }}
