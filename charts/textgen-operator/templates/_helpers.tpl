{{/* A fixed name makes Helm refuse a second cluster-wide release, which would fight the first. */}}
{{- define "textgen.name" -}}
textgen-operator
{{- end }}

{{- define "textgen.image" -}}
{{- if and .Values.registryMirror (not (regexMatch "^[^/]*[.:][^/]*/" .Values.image.repository)) }}
{{- .Values.registryMirror }}/
{{- end }}
{{- .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "textgen.selector" -}}
app.kubernetes.io/name: {{ include "textgen.name" . }}
{{- end }}

{{- define "textgen.labels" -}}
{{ include "textgen.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* What the operator reads: see Defaults in runtime/textgen_runtime/config/defaults.py. */}}
{{- define "textgen.defaults" -}}
{{- $defaults := pick .Values "engines" "hub" "registryMirror" "imagePullSecrets" "namespaces" "nodeCache" "podTemplate" }}
{{- $_ := set $defaults "runtimeImage" (include "textgen.image" .) }}
{{- $_ := set $defaults "runtimePullPolicy" .Values.image.pullPolicy }}
{{- if .Values.networkPolicy.enabled }}
{{- $namespace := dict "matchLabels" (dict "kubernetes.io/metadata.name" .Release.Namespace) }}
{{- $pods := dict "matchLabels" (include "textgen.selector" . | fromYaml) }}
{{- $admins := prepend .Values.networkPolicy.metricsFrom (dict "namespaceSelector" $namespace "podSelector" $pods) }}
{{- $_ := set $defaults "networkPolicy" (dict "apiFrom" .Values.networkPolicy.apiFrom "adminFrom" $admins) }}
{{- end }}
{{- toJson $defaults }}
{{- end }}

{{- define "textgen.monitoringMetadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels: {{- merge (include "textgen.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 2 }}
{{- end }}
