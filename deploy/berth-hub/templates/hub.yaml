{{- $files := concat (list "base") .Values.controllers }}
{{- $args := list
  (printf "--controllers=%s" (join "," .Values.controllers))
  (printf "--policy-namespaces=%s" (join "," .Values.policyNamespaces))
  (printf "--grace=%s" .Values.grace)
  (printf "--taint-after=%s" .Values.taintAfter) }}
{{- if include "hub.servesAgents" . }}{{ $files = append $files "gateway" }}{{ end }}
{{- with .Values.gateway.address }}{{ $args = append $args (printf "--gateway-address=%s" .) }}{{ end }}
{{- with .Values.historyRetention }}{{ $args = append $args (printf "--history-retention=%s" .) }}{{ end }}
{{- if .Values.metricsByObject }}{{ $args = append $args "--metrics-by-object" }}{{ end }}
{{- if .Values.adoptCRDs }}{{ $args = append $args "--adopt-crds" }}{{ end }}
{{- if .Values.strictOCM }}{{ $args = append $args "--strict-ocm" }}{{ end }}
{{- with .Values.agentImage }}{{ $args = append $args (printf "--agent-image=%s" .) }}{{ end }}
{{- if .Values.importKlusterlets }}
{{- if not (and .Values.agentImage .Values.gateway.address) }}{{ fail "importKlusterlets needs agentImage and gateway.address" }}{{ end }}
{{- $args = append $args "--import-klusterlets" }}
{{- $files = append $files "klusterlets" }}
{{- end }}

{{- include "berth.account" (dict "root" . "name" .Chart.Name "files" $files) }}
{{- /* A hub is ready only once it has listed its objects, and listing adopted ones that are stored as v1alpha1 calls
its webhook. Otherwise a pod that is broken or draining must get no calls, since these webhooks fail closed. */}}
{{- include "berth.server" (dict "root" . "args" $args "publishNotReady" .Values.adoptCRDs) }}
{{- include "berth.userRoles" . }}
{{- include "berth.uninstall" . }}
