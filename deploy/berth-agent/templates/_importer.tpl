{{/* The importer. It has a pod and a ServiceAccount of its own, so that the webhook's process holds no guest's credential. */}}
{{- define "agent.importer" }}
{{- $own := . }}
{{- with .root }}
{{- $root := . }}
{{- $selector := dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/component" "importer" }}
{{- $namespaces := uniq .Values.importNamespaces }}
{{- $args := list "--importer"
  (printf "--import-namespaces=%s" (join "," $namespaces))
  (printf "--image=%s" (include "berth.image" .))
  (printf "--max-mode=%s" .Values.maxMode)
  (printf "--namespace=%s" .Release.Namespace)
  (printf "--log-format=%s" .Values.logFormat)
  "--drain=0s"
  (printf "--metrics-listen=%s:%d" .Values.listenAddress (int .Values.ports.metrics)) }}
{{- $env := concat $own.env .Values.extraEnv }}
{{- $annotations := $own.annotations }}
{{- include "berth.account" (dict "root" . "name" "berth-importer" "files" (list "importer")) }}
{{- with .Values.importValues }}
{{- $source := dict "name" "berth-importer-values" "key" "values" }}
{{- $env = append $env (dict "name" "BERTH_IMPORT_VALUES" "valueFrom" (dict "secretKeyRef" $source)) }}
{{- $annotations = merge dict $annotations (dict "berth.dev/import-values-checksum" (toJson . | sha256sum)) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: berth-importer-values
  {{- include "berth.metadata" $root | nindent 2 }}
data: {values: {{ toJson . | b64enc | quote }}}
{{- end }}
{{- range $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-importer-secrets
  namespace: {{ quote . }}
  labels:
    {{- include "berth.labels" $root | nindent 4 }}
rules:
  {{- (index $root.Files "rbac/importer.yaml" | toString | fromYaml).importNamespaces | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-importer-secrets
  namespace: {{ quote . }}
  labels:
    {{- include "berth.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-importer-secrets}
subjects:
  - {kind: ServiceAccount, name: berth-importer, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-importer
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge dict $selector (include "berth.labels" . | fromYaml) | toJson }}
      annotations: {{ merge dict $annotations .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: berth-importer
      {{- include "berth.pod" . | nindent 6 }}
      containers:
        - {{ include "berth.container" . | indent 10 | trim }}
          args:
            {{- toYaml $args | nindent 12 }}
          {{- with $env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.ports.metrics }}}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
{{- if (.Values.networkPolicy | default dict).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: berth-importer
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ toJson $selector }}
  policyTypes: [Egress]
  egress: {{ .Values.networkPolicy.egress | default (list dict) | toJson }}
{{- end }}
{{- end }}
{{- end }}
