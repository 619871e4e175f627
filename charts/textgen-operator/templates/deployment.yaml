{{- if eq (toString .Values.enabled) "false" }}
{{- fail "enabled: false needs `condition: textgen-operator.enabled` on the dependency in the parent's Chart.yaml" }}
{{- end }}
{{- /* With --reuse-values, a value that an earlier release lacked is missing, so its default is here. */}}
{{- $replicas := hasKey .Values "replicaCount" | ternary .Values.replicaCount 1 | int }}
{{- $selector := include "textgen-operator.selector" . | fromYaml }}
{{- $pod := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- if eq (include "textgen-operator.fixedIds" .) "true" }}
{{- $_ := merge $pod (dict "runAsUser" 65532 "runAsGroup" 65532) }}
{{- end }}
{{- $container := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- $defaults := dict "textgen.dev/defaults.json" (include "textgen-operator.defaults" .) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "textgen-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "textgen-operator.labels" . | nindent 4 }}
  {{- with .Values.deploymentAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  replicas: {{ $replicas }}
  # No request passes through the operator, so a gap costs less than two releases that take turns at leading.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (dict) $selector (.Values.podLabels | default dict) (include "textgen-operator.labels" . | fromYaml) | toYaml | nindent 8 }}
      annotations: {{- merge $defaults (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "textgen-operator.name" . }}
      enableServiceLinks: false
      {{- with include "textgen-operator.pullSecrets" . | fromJsonArray }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ quote . }}
      {{- end }}
      {{- end }}
      securityContext: {{- mergeOverwrite $pod (.Values.podSecurityContext | default dict) | toYaml | nindent 8 }}
      containers:
      - name: operator
        image: {{ include "textgen-operator.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [python, -m, textgen_operator]
        env:
        - {name: TEXTGEN_OPERATOR_CONFIG, value: /etc/textgen/defaults.json}
        - {name: TEXTGEN_OPERATOR_HEALTH_PORT, value: "8080"}
        - {name: TEXTGEN_OPERATOR_METRICS_PORT, value: "9090"}
        - {name: TEXTGEN_OPERATOR_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: TEXTGEN_OPERATOR_POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        {{- with .Values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - {name: health, containerPort: 8080}
        - {name: metrics, containerPort: 9090}
        startupProbe:
          httpGet: {path: /healthz, port: health}
          periodSeconds: 1
          failureThreshold: 120
        readinessProbe:
          httpGet: {path: /healthz, port: health}
          timeoutSeconds: 10
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          timeoutSeconds: 10
          failureThreshold: 6
        resources: {{- toYaml .Values.resources | nindent 10 }}
        securityContext: {{- mergeOverwrite $container (.Values.securityContext | default dict) | toYaml | nindent 10 }}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: defaults, mountPath: /etc/textgen, readOnly: true}
        - {name: tmp, mountPath: /tmp}
      volumes:
      - name: defaults
        downwardAPI:
          items:
          - path: defaults.json
            fieldRef:
              fieldPath: metadata.annotations['textgen.dev/defaults.json']
      - {name: tmp, emptyDir: {}}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- $spread := dict "topologyKey" "kubernetes.io/hostname" "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway" }}
      topologySpreadConstraints:
      {{- range .Values.topologySpreadConstraints | default (list $spread) }}
      - {{ merge (deepCopy .) (ternary (dict) (dict "labelSelector" (dict "matchLabels" $selector)) (hasKey . "labelSelector")) | toJson }}
      {{- end }}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "textgen-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "textgen-operator.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
{{- end }}
