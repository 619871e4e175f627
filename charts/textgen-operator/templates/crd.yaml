{{- /* A template, since Helm never upgrades what is in crds/. Kept, since deleting a CRD deletes every service. */}}
{{- if .Values.crd.install }}
{{- $crd := .Files.Get "files/crd.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- with .Values.commonLabels }}{{ $_ := set $crd.metadata "labels" . }}{{ end }}
{{- toYaml $crd }}
{{- end }}
