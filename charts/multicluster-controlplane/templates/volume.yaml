{{- if eq .Values.etcd.mode "embed" }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "hub.metadata" (list . "-pvc-volume") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: {{ quote .Values.pvc.storageCapacity }}
  {{- with .Values.pvc.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.pvc.selector }}
  selector:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
