{{- /* The operator's own. It makes those of the services. */}}
{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "textgen-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "textgen-operator.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "textgen-operator.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
  - ports: [{port: metrics}]
    from: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
