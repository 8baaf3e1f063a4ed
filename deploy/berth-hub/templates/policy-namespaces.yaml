{{- if has "policies" .Values.controllers }}
{{- $rules := (index .Files "rbac/policies.yaml" | toString | fromYaml).policyNamespaces }}
{{- /* `helm upgrade --reuse-values` leaves out a value that the installed chart did not have. */}}
{{- $creates := ne (toJson .Values.createPolicyNamespaces) "false" }}
{{- range $namespace := uniq .Values.policyNamespaces }}

{{- /* Helm refuses to take over a namespace that is not this release's, so such a one is left out. */}}
{{- if and $creates (ne $namespace $.Release.Namespace) }}
{{- $found := lookup "v1" "Namespace" "" $namespace }}
{{- $owner := dig "metadata" "annotations" dict $found }}
{{- $sameName := eq (get $owner "meta.helm.sh/release-name") $.Release.Name }}
{{- $sameNamespace := eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace }}
{{- if or (not $found) (and $sameName $sameNamespace) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  # Deleting the namespace would delete the policies in it.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-hub-policies
  namespace: {{ quote $namespace }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
rules:
  {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-hub-policies
  namespace: {{ quote $namespace }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-hub-policies}
subjects:
  - {kind: ServiceAccount, name: berth-hub, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
