{{- /* The operator's own. It makes those of the services. */}}
{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "textgen.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "textgen.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "textgen.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
  - ports: [{port: metrics}]
    from: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
