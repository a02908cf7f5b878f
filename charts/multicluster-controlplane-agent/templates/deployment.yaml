{{- $mode := print .Values.tunnel }}
{{- $narrowed := or .Values.rbac.clusterRoles .Values.rbac.rules }}
{{- $tunnel := or (eq $mode "on" "true") (and (eq $mode "auto") (not $narrowed)) -}}
apiVersion: apps/v1
kind: Deployment
{{ template "agent.metadata" . }}
spec:
  replicas: 1
  # Two agents must never run at once.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: {{ template "agent.name" }}}
  template:
    metadata:
      labels: {{ template "agent.labels" . }}
      annotations:
        checksum/bootstrap: "{{ list .Values.token .Values.hub.ca .Values.httpsProxy | toJson | sha256sum }}"
        {{- range $key, $value := .Values.podAnnotations }}
        {{ toJson $key }}: {{ toJson $value }}
        {{- end }}
    spec:
      serviceAccountName: {{ template "agent.name" }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: agent
        image: {{ or .Values.image (printf "controlplane:%s" .Chart.AppVersion) | toJson }}
        imagePullPolicy: {{ .Values.imagePullPolicy }}
        args:
        - agent
        - {{ printf "--cluster-name=%s" .Values.clusterName | toJson }}
        {{- if .Values.bootstrapKubeconfigSecret }}
        - --bootstrap-kubeconfig=/bootstrap/kubeconfig
        {{- else }}
        - {{ printf "--hub=%s" .Values.hub.url | toJson }}
        {{- if .Values.hub.ca }}
        - --ca-file=/hub/ca.crt
        {{- else }}
        - {{ printf "--ca-hash=%s" .Values.hub.caHash | toJson }}
        {{- end }}
        - --token-file=/bootstrap/token
        {{- end }}
        - --health-address=:8081
        {{- if $tunnel }}
        - --tunnel=on
        - --tunnel-hub-name={{ template "agent.hubName" . }}
        {{- else }}
        - --tunnel=off
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ toJson . }}
        {{- end }}
        {{- if .Values.httpsProxy }}
        env:
        - name: HTTPS_PROXY
          valueFrom:
            secretKeyRef: {name: {{ template "agent.name" }}, key: https-proxy}
        {{- end }}
        ports:
        - {name: health, containerPort: 8081}
        livenessProbe:
          httpGet: {path: /livez, port: health}
          periodSeconds: 20
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: health}
          periodSeconds: 3
          timeoutSeconds: 3
        resources: {{ toJson .Values.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: bootstrap, mountPath: /bootstrap, readOnly: true}
        {{- if .Values.hub.ca }}
        - {name: hub, mountPath: /hub, readOnly: true}
        {{- end }}
      volumes:
      - name: bootstrap
        secret:
          secretName: {{ or .Values.bootstrapKubeconfigSecret .Values.tokenSecret "multicluster-controlplane-agent" | toJson }}
          # An agent that has joined runs on without it.
          optional: true
      {{- if .Values.hub.ca }}
      - name: hub
        secret: {secretName: {{ template "agent.name" }}}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with index $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
