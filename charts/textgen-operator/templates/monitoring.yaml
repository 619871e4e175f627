{{- if .Values.monitoring.podMonitors }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: textgen-models
  {{- include "textgen-operator.monitoringMetadata" . | nindent 2 }}
spec:
  namespaceSelector: {{ ternary (dict "any" true) (dict "matchNames" .Values.namespaces) (empty .Values.namespaces) | toJson }}
  selector:
    matchExpressions:
    - {key: textgen.dev/component, operator: In, values: [server, canary, router]}
  podMetricsEndpoints:
  - port: admin
    relabelings:
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_textgen_dev_service], targetLabel: textgen_service}
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_textgen_dev_component], targetLabel: textgen_component}
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_textgen_dev_revision], targetLabel: textgen_revision}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: textgen-gateways
  {{- include "textgen-operator.monitoringMetadata" . | nindent 2 }}
spec:
  namespaceSelector: {{ ternary (dict "any" true) (dict "matchNames" .Values.namespaces) (empty .Values.namespaces) | toJson }}
  selector:
    matchLabels: {textgen.dev/component: gateway}
  podMetricsEndpoints:
  - port: admin
    relabelings:
    - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_textgen_dev_service], regex: '(.+)\.gateway', targetLabel: textgen_gateway}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "textgen-operator.name" . }}
  {{- include "textgen-operator.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "textgen-operator.selector" . | nindent 6 }}
  podMetricsEndpoints:
  # textgen_service_phase has the service's namespace, which must not give way to the operator's.
  - {port: metrics, honorLabels: true}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: textgen
  {{- include "textgen-operator.monitoringMetadata" . | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: textgen-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "textgen-operator.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  textgen.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
