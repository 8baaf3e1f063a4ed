{{- if and .Values.token .Values.existingSecret }}{{ fail "set token or existingSecret, not both" }}{{ end }}
{{- if and .Release.IsInstall (not .Values.token) (not .Values.existingSecret) }}
{{- fail "set token to what `berth token create` prints, or existingSecret to a Secret that holds it" }}
{{- end }}

{{- /* The schema's own message would quote the value, and with it the password. */}}
{{- if not (regexMatch "^(http://.+)?$" .Values.httpsProxy) }}{{ fail "httpsProxy must begin with http://" }}{{ end }}

{{- $files := get (dict "Audit" (list "audit") "Enforce" (list "audit" "enforce") "Evict" (list "audit" "enforce" "evict")) .Values.maxMode }}
{{- $args := list (printf "--max-mode=%s" .Values.maxMode) }}
{{- with .Values.clusterName }}{{ $args = append $args (printf "--cluster-name=%s" .) }}{{ end }}
{{- with .Values.protectNamespaces }}{{ $args = append $args (printf "--protect-namespaces=%s" (join "," .)) }}{{ end }}
{{- if .Values.allowFailClosed }}{{ $args = append $args "--allow-fail-closed" }}{{ end }}
{{- with .Values.allowLabels }}{{ $args = append $args (printf "--allow-labels=%s" (join "," .)) }}{{ end }}

{{- /* A proxy's URL may hold a password, so it goes into the Secret too. */}}
{{- $secret := dict }}
{{- with .Values.token }}{{ $secret = merge $secret (dict "token" (b64enc .)) }}{{ end }}
{{- with .Values.httpsProxy }}{{ $secret = merge $secret (dict "httpsProxy" (b64enc .)) }}{{ end }}
{{- /* An agent that has joined needs no token, so its Secret may go. */}}
{{- $token := dict "name" (.Values.existingSecret | default "berth-agent-values") "key" "token" "optional" true }}
{{- $proxyEnv := list }}
{{- if .Values.httpsProxy }}
{{- $proxy := dict "name" "berth-agent-values" "key" "httpsProxy" }}
{{- $proxyEnv = append $proxyEnv (dict "name" "HTTPS_PROXY" "valueFrom" (dict "secretKeyRef" $proxy)) }}
{{- end }}
{{- with .Values.noProxy }}{{ $proxyEnv = append $proxyEnv (dict "name" "NO_PROXY" "value" .) }}{{ end }}
{{- $env := concat (list (dict "name" "BERTH_TOKEN" "valueFrom" (dict "secretKeyRef" $token))) $proxyEnv }}
{{- $annotations := dict "berth.dev/values-checksum" (toJson $secret | sha256sum) }}

{{- with $secret }}
apiVersion: v1
kind: Secret
metadata:
  name: berth-agent-values
  {{- include "berth.metadata" $ | nindent 2 }}
data: {{ toJson . }}
{{- end }}
{{- include "berth.account" (dict "root" . "name" .Chart.Name "files" $files) }}
{{- if and (eq .Values.maxMode "Evict") (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
---
{{ index .Files "rbac/dry-run-only.yaml" | toString | replace "AGENT_NAMESPACE" .Release.Namespace }}
{{- end }}
{{- include "berth.server" (dict "root" . "args" $args "env" $env "annotations" $annotations) }}
{{- if .Values.importNamespaces }}
{{- include "agent.importer" (dict "root" . "env" $proxyEnv "annotations" $annotations) }}
{{- end }}
{{- include "berth.userRoles" . }}
{{- include "berth.uninstall" . }}
