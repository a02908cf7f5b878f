apiVersion: v1
kind: Secret
{{ template "agent.metadata" . }}
data:
  token: "{{ b64enc .Values.token }}"
  ca.crt: "{{ b64enc .Values.hub.ca }}"
  # A proxy's address may hold a password.
  https-proxy: "{{ b64enc .Values.httpsProxy }}"
