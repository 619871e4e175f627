{{- /* A template, since Helm never upgrades what is in crds/. Kept, since deleting a CRD deletes every service. */}}
{{- if .Values.crd.install }}
{{- range list "files/crd.yaml" "files/gateway-crd.yaml" }}
{{- $crd := $.Files.Get . | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- with $.Values.commonLabels }}{{ $_ := set $crd.metadata "labels" . }}{{ end }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
