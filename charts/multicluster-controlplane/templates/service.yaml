apiVersion: v1
kind: Service
metadata:
  {{- include "hub.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- if .Values.loadbalancer.enabled }}
  type: LoadBalancer
  {{- with .Values.loadbalancer.ip }}
  loadBalancerIP: {{ quote . }}
  {{- end }}
  {{- else if .Values.nodeport.enabled }}
  type: NodePort
  {{- else }}
  type: ClusterIP
  {{- end }}
  selector:
    {{- include "hub.selector" . | nindent 4 }}
  ports:
    - name: app
      port: 443
      targetPort: app
      {{- if .Values.nodeport.enabled }}
      nodePort: {{ int .Values.nodeport.port }}
      {{- end }}
