{{- /* Rules that span several values; values.schema.json has the rest. */ -}}
{{- with .Values }}
{{- if gt (len (compact (list .loadbalancer.enabled .nodeport.enabled .ingress.enabled .route.enabled))) 1 }}
  {{- fail "enable at most one of loadbalancer, nodeport, ingress and route" }}
{{- end }}
{{- if and .nodeport.enabled (not .apiserver.externalHostname) }}
  {{- fail "nodeport.enabled needs apiserver.externalHostname: the name or address of a node that agents can reach" }}
{{- end }}
{{- if and .ingress.enabled (not .apiserver.externalHostname) }}
  {{- fail "ingress.enabled needs apiserver.externalHostname: the DNS name that points at the ingress controller" }}
{{- end }}
{{- if and (not .apiserver.externalHostname) (not (has (int .apiserver.externalPort) (list 0 443))) }}
  {{- fail "apiserver.externalPort needs apiserver.externalHostname: a discovered address always has port 443" }}
{{- end }}
{{- if ne (empty .apiserver.ca) (empty .apiserver.cakey) }}
  {{- fail "apiserver.ca and apiserver.cakey go together: set both or neither" }}
{{- end }}
{{- if and .apiserver.ca .apiserver.generateCA }}
  {{- fail "apiserver.generateCA and apiserver.ca exclude each other: drop one" }}
{{- end }}
{{- if and .selfManagementClusterName (not .enableSelfManagement) }}
  {{- fail "selfManagementClusterName needs enableSelfManagement=true" }}
{{- end }}
{{- if eq .etcd.mode "external" }}
  {{- if not .etcd.servers }}
    {{- fail "etcd.mode=external needs etcd.servers" }}
  {{- end }}
  {{- if ne (empty .etcd.cert) (empty .etcd.certkey) }}
    {{- fail "etcd.cert and etcd.certkey go together: set both or neither" }}
  {{- end }}
{{- else }}
  {{- if gt (int .replicas) 1 }}
    {{- fail "embedded etcd allows one replica: set etcd.mode=external and etcd.servers for more" }}
  {{- end }}
  {{- if or .etcd.servers .etcd.prefix .etcd.ca .etcd.cert .etcd.certkey }}
    {{- fail "etcd.servers, prefix, ca, cert and certkey need etcd.mode=external" }}
  {{- end }}
{{- end }}
{{- end }}
