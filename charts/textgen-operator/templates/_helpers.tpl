{{/* A fixed name makes Helm refuse a second cluster-wide release, which would fight the first. */}}
{{- define "textgen-operator.name" -}}
textgen-operator
{{- end }}

{{- define "textgen-operator.mirror" -}}
{{ .Values.registryMirror | default (.Values.global).imageRegistry | default "" }}
{{- end }}

{{/* The tag stays beside a digest, for people: the digest alone decides what is pulled. */}}
{{- define "textgen-operator.image" -}}
{{- $mirror := include "textgen-operator.mirror" . }}
{{- if and $mirror (not (regexMatch "^[^/]*[.:][^/]*/" .Values.image.repository)) }}
{{- trimSuffix "/" $mirror }}/
{{- end }}
{{- .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* A JSON list of names. Charts differ in whether an entry is a name or {name: ...}, so both are taken. */}}
{{- define "textgen-operator.pullSecrets" -}}
{{- $names := list }}
{{- range concat (.Values.imagePullSecrets | default list) ((.Values.global).imagePullSecrets | default list) }}
{{- if kindIs "map" . }}{{ $names = append $names .name }}{{ else }}{{ $names = append $names . }}{{ end }}
{{- end }}
{{- uniq $names | toJson }}
{{- end }}

{{/* "true" or "false". OpenShift gives each namespace a range of ids, and refuses a pod that names others. */}}
{{- define "textgen-operator.fixedIds" -}}
{{- if not (kindIs "bool" .Values.fixedIds) }}
{{- not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
{{- else }}
{{- .Values.fixedIds }}
{{- end }}
{{- end }}

{{- define "textgen-operator.selector" -}}
app.kubernetes.io/name: {{ include "textgen-operator.name" . }}
{{- end }}

{{/* The user's may replace any of ours but the selector. */}}
{{- define "textgen-operator.labels" -}}
{{- $ours := dict "app.kubernetes.io/instance" .Release.Name "app.kubernetes.io/version" .Chart.AppVersion "app.kubernetes.io/managed-by" .Release.Service }}
{{- merge (include "textgen-operator.selector" . | fromYaml) (.Values.commonLabels | default dict) $ours | toYaml }}
{{- end }}

{{/* What the operator reads: see Defaults in runtime/textgen_runtime/config/defaults.py. */}}
{{- define "textgen-operator.defaults" -}}
{{- $defaults := pick .Values "engines" "hub" "jobs" "namespaces" "nodeCache" "podTemplate" }}
{{- $_ := set $defaults "runtimeImage" (include "textgen-operator.image" .) }}
{{- $_ := set $defaults "runtimePullPolicy" .Values.image.pullPolicy }}
{{- $_ := set $defaults "registryMirror" (include "textgen-operator.mirror" .) }}
{{- $_ := set $defaults "imagePullSecrets" (include "textgen-operator.pullSecrets" . | fromJsonArray) }}
{{- $_ := set $defaults "fixedIds" (eq (include "textgen-operator.fixedIds" .) "true") }}
{{- if .Values.networkPolicy.enabled }}
{{- $namespace := dict "matchLabels" (dict "kubernetes.io/metadata.name" .Release.Namespace) }}
{{- $pods := dict "matchLabels" (include "textgen-operator.selector" . | fromYaml) }}
{{- $admins := prepend .Values.networkPolicy.metricsFrom (dict "namespaceSelector" $namespace "podSelector" $pods) }}
{{- $_ := set $defaults "networkPolicy" (dict "apiFrom" .Values.networkPolicy.apiFrom "adminFrom" $admins) }}
{{- end }}
{{- toJson $defaults }}
{{- end }}

{{- define "textgen-operator.monitoringMetadata" -}}
namespace: {{ .Release.Namespace | quote }}
labels: {{- merge (dict) .Values.monitoring.labels (include "textgen-operator.labels" . | fromYaml) | toYaml | nindent 2 }}
{{- end }}
