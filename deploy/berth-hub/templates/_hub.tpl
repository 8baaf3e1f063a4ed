{{- define "hub.servesAgents" }}
{{- if or (has "registration" .Values.controllers) (has "policies" .Values.controllers) }}true{{ end }}
{{- end }}

{{- define "hub.host" }}
{{- $advice := printf "gateway.expose=%s needs gateway.address, such as berth.example.com:443" .Values.gateway.expose }}
{{- regexReplaceAll ":[0-9]+$" (required $advice .Values.gateway.address) "" | quote }}
{{- end }}
