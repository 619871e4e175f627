{{/* One operator serves the whole cluster. A fixed name makes Helm refuse a second release, which would fight the first. */}}
{{- define "textgen.name" -}}
textgen-operator
{{- end }}

{{- define "textgen.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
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

{{- define "textgen.defaults" -}}
{{- dict "runtimeImage" (include "textgen.image" .) "runtimePullPolicy" .Values.image.pullPolicy "engines" (.Values.engines | default dict) "hub" (.Values.hub | default dict) | toJson }}
{{- end }}
