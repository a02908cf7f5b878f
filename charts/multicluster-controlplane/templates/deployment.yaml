{{- $name := include "hub.name" . -}}
{{- $embedded := eq .Values.etcd.mode "embed" -}}
{{- /* OpenShift assigns a group of its own, and refuses any other. */ -}}
{{- $volumeOwner := ternary dict (dict "fsGroup" 10001 "fsGroupChangePolicy" "OnRootMismatch") (.Capabilities.APIVersions.Has "security.openshift.io/v1") -}}
{{- $checksum := dict "checksum/config" (include (print .Template.BasePath "/config.yaml") . | sha256sum) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hub.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    {{- if $embedded }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "hub.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "hub.labels" . | nindent 8 }}
      annotations:
        {{- merge $checksum .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}-sa
      enableServiceLinks: false
      securityContext:
        {{- mergeOverwrite $volumeOwner (.Values.securityContext | default dict) | toYaml | nindent 8 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      {{- if not $embedded }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "hub.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: controlplane
          image: {{ .Values.image | default (printf "controlplane:%s" .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - server
            - --controlplane-config-dir=/controlplane_config
            - --service={{ $name }}
            {{- if .Values.apiserver.externalHostname }}
            - {{ printf "--external-hostname=%s" (include "hub.externalURL" .) | quote }}
            {{- else if .Values.route.enabled }}
            - --route={{ $name }}
            {{- end }}
            {{- with .Values.features }}
            - {{ printf "--feature-gates=%s" . | quote }}
            {{- end }}
            {{- with .Values.autoApprovalBootstrapUsers }}
            - {{ printf "--auto-approved-csr-users=%s" . | quote }}
            {{- end }}
            {{- if .Values.enableSelfManagement }}
            - --self-management
            {{- end }}
            {{- with .Values.selfManagementClusterName }}
            - --self-management-cluster-name={{ . }}
            {{- end }}
            {{- if .Values.selfManagementTunnel }}
            - --self-management-tunnel
            {{- end }}
            {{- if .Values.enableDelegatingAuthentication }}
            - --delegating-authentication
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: app, containerPort: 9443}
          startupProbe:
            httpGet: {path: /readyz, port: app, scheme: HTTPS}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 600
          readinessProbe:
            httpGet: {path: /readyz, port: app, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /livez, port: app, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          {{- if and (not $embedded) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
          {{- /* Serve until the Service has stopped sending connections here. */}}
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.containerSecurityContext | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /controlplane_config, readOnly: true}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: data
          {{- if $embedded }}
          persistentVolumeClaim: {claimName: {{ $name }}-pvc-volume}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: config
          secret: {secretName: controlplane-config}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
