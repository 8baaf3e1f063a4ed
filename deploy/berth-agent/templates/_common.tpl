{{/* The same file is in both charts, so that each installs by itself. Objects are named after their chart.

`berth install`, `berth join` and ClusterImport render these templates too. They know only the functions in
deploy/src/functions.rs, and no methods, such as .Files.Get. Their template engine also trims after a comment that
trims before itself, so use a YAML comment in front of plain text. */}}

{{- define "berth.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/component: server
{{- end }}

{{- define "berth.labels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/part-of: berth
{{- end }}

{{/* A ServiceAccount `name` with the rules of these `files` in rbac/. With `hook`, it lasts only for the uninstall. */}}
{{- define "berth.account" }}
{{- $root := .root }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "berth.accountMetadata" . | nindent 2 }}
  namespace: {{ $root.Release.Namespace | quote }}
{{- range $key, $kind := dict "cluster" "ClusterRole" "namespace" "Role" }}
{{- $rules := list }}
{{- range $.files }}
{{- $file := printf "rbac/%s.yaml" . | index $root.Files | toString | fromYaml }}
{{- $rules = concat $rules (get $file $key | default list) }}
{{- end }}
{{- if $rules }}
{{- $namespace := eq $kind "Role" | ternary (printf "namespace: %q" $root.Release.Namespace) "" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- include "berth.accountMetadata" $ | nindent 2 }}
  {{ $namespace }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "berth.accountMetadata" $ | nindent 2 }}
  {{ $namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.name }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}
{{- end }}
{{- end }}

{{/* The ClusterRoles for people, from rbac/users.yaml. The chart binds none of them. */}}
{{- define "berth.userRoles" }}
{{- range $name, $role := index .Files "rbac/users.yaml" | toString | fromYaml }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $.Chart.Name }}-{{ $name }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
    {{- if ne (toJson $.Values.aggregateRoles) "false" }}
    {{- range $role.aggregateTo }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
    {{- end }}
rules:
  {{- toYaml $role.rules | nindent 2 }}
{{- end }}
{{- end }}

{{- define "berth.accountMetadata" -}}
name: {{ .name }}
labels:
  {{- include "berth.labels" .root | nindent 2 }}
{{- if .hook }}
annotations:
  {{- include "berth.hook" "0" | nindent 2 }}
{{- end }}
{{- end }}

{{- define "berth.hook" -}}
helm.sh/hook: post-delete
helm.sh/hook-weight: {{ quote . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- define "berth.metadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "berth.labels" . | nindent 2 }}
{{- end }}

{{/* No UID is set: the image has one that is not root, and OpenShift assigns its own. */}}
{{- define "berth.pod" -}}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
enableServiceLinks: false
{{- range $field, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" }}
{{- with $value }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "berth.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "berth.container" -}}
name: {{ .Chart.Name }}
image: {{ include "berth.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ toJson .Values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The Deployment, with the chart's own `args`, `env` and pod `annotations`, and what goes with it. */}}
{{- define "berth.server" }}
{{- $own := . }}
{{- with .root }}
{{- $args := list
  (printf "--namespace=%s" .Release.Namespace)
  (printf "--log-format=%s" .Values.logFormat)
  (printf "--drain=%s" .Values.drain) }}
{{- if .Values.webhookCertificateSecret }}{{ $args = append $args "--webhook-cert-dir=/etc/berth/webhook" }}{{ end }}
{{- range $name, $port := .Values.ports }}
{{- $args = append $args (printf "--%s-listen=%s:%d" $name $own.root.Values.listenAddress (int $port)) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Chart.Name }}
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    # On the host's network a new replica needs the ports of an old one, or a further node.
    rollingUpdate: {{ .Values.hostNetwork | default false | ternary "{maxSurge: 0, maxUnavailable: 1}" "{maxSurge: 1, maxUnavailable: 0}" }}
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "berth.selector" . | fromYaml) (include "berth.labels" . | fromYaml) | toYaml | nindent 8 }}
      annotations: {{ merge dict ($own.annotations | default dict) .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ .Chart.Name }}
      {{- include "berth.pod" . | nindent 6 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "berth.selector" . | nindent 14 }}
      # As a second constraint, zones would keep the scheduler from scoring any node that has no zone label.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 1
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                {{- if semverCompare ">=1.31.0-0" .Capabilities.KubeVersion.Version }}
                matchLabelKeys: [pod-template-hash]
                {{- end }}
                labelSelector:
                  matchLabels:
                    {{- include "berth.selector" . | nindent 20 }}
      containers:
        - {{ include "berth.container" . | indent 10 | trim }}
          args:
            {{- concat $own.args $args .Values.extraArgs | toYaml | nindent 12 }}
          {{- with concat ($own.env | default list) .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            {{- range $name, $port := .Values.ports }}
            - {name: {{ $name }}, containerPort: {{ $port }}}
            {{- end }}
          readinessProbe:
            httpGet: {path: "/readyz?exclude=stale-cache", port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
      {{- with .Values.webhookCertificateSecret }}
          volumeMounts:
            - {name: webhook-certificate, mountPath: /etc/berth/webhook, readOnly: true}
      volumes:
        - {name: webhook-certificate, secret: {secretName: {{ quote . }}}}
      {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Chart.Name }}
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A replica that cannot start must not block the drain of its node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Chart.Name }}
  {{- include "berth.metadata" . | nindent 2 }}
spec:
  publishNotReadyAddresses: {{ $own.publishNotReady | default false }}
  selector:
    {{- include "berth.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080, targetPort: metrics}
{{- with .Values.networkPolicy | default dict }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $own.root.Chart.Name }}
  {{- include "berth.metadata" $own.root | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selector" $own.root | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- range $name, $port := $own.root.Values.ports }}
    - ports: [{port: {{ $port }}}]
      {{- with eq $name "metrics" | ternary $own.root.Values.networkPolicy.metricsFrom nil }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  egress: {{ .egress | default (list dict) | toJson }}
{{- end }}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Chart.Name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "berth.labels" . | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Chart.Name }}
  endpoints:
    - port: metrics
{{- end }}
{{- end }}
{{- end }}

{{/* Runs after the release is deleted, when no replica has the permission to register a webhook again. */}}
{{- define "berth.uninstall" }}
{{- $name := printf "%s-uninstall" .Chart.Name }}
{{- include "berth.account" (dict "root" . "name" $name "files" (list "uninstall") "hook" true) }}
{{- if (.Values.networkPolicy | default dict).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  {{- include "berth.metadata" . | nindent 2 }}
  annotations:
    {{- include "berth.hook" "0" | nindent 4 }}
spec:
  podSelector:
    matchLabels: {batch.kubernetes.io/job-name: {{ $name }}}
  policyTypes: [Egress]
  egress: {{ .Values.networkPolicy.egress | default (list dict) | toJson }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  {{- include "berth.metadata" . | nindent 2 }}
  annotations:
    {{- include "berth.hook" "1" | nindent 4 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "berth.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      {{- include "berth.pod" . | nindent 6 }}
      containers:
        - {{ include "berth.container" . | indent 10 | trim }}
          args: [--uninstall, --namespace={{ .Release.Namespace }}, --log-format={{ .Values.logFormat }}]
{{- end }}
