{{- if include "hub.servesAgents" . }}
{{- $gateway := .Values.gateway }}
{{- $routed := has $gateway.expose (list "Ingress" "Route") }}
apiVersion: v1
kind: Service
metadata:
  name: berth-hub-gateway
  {{- include "berth.metadata" . | nindent 2 }}
  {{- if not $routed }}
  annotations: {{ toJson $gateway.annotations }}
  {{- end }}
spec:
  type: {{ $routed | ternary "ClusterIP" $gateway.expose }}
  selector:
    {{- include "berth.selector" . | nindent 4 }}
  ports:
    - name: gateway
      port: {{ $gateway.port }}
      targetPort: gateway
      {{- if and $gateway.nodePort (has $gateway.expose (list "LoadBalancer" "NodePort")) }}
      nodePort: {{ $gateway.nodePort }}
      {{- end }}
{{- if eq $gateway.expose "Ingress" }}
{{- $passthrough := dict "nginx.ingress.kubernetes.io/ssl-passthrough" "true" "haproxy.org/ssl-passthrough" "true" }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: berth-hub-gateway
  {{- include "berth.metadata" . | nindent 2 }}
  annotations: {{ merge dict $gateway.annotations $passthrough | toJson }}
spec:
  {{- with $gateway.ingressClassName }}
  ingressClassName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ include "hub.host" . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: berth-hub-gateway, port: {name: gateway}}
{{- else if eq $gateway.expose "Route" }}
---
apiVersion: route.openshift.io/v1
kind: Route
metadata:
  name: berth-hub-gateway
  {{- include "berth.metadata" . | nindent 2 }}
  annotations: {{ toJson $gateway.annotations }}
spec:
  host: {{ include "hub.host" . }}
  to: {kind: Service, name: berth-hub-gateway}
  port: {targetPort: gateway}
  tls: {termination: passthrough}
{{- end }}
{{- end }}
