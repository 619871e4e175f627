apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "textgen.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "textgen.labels" . | nindent 4 }}
spec:
  # No request passes through the operator, so a gap costs less than two operators at once.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "textgen.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "textgen.labels" . | nindent 8 }}
      annotations:
        textgen.dev/defaults.json: {{ include "textgen.defaults" . | quote }}
    spec:
      serviceAccountName: {{ include "textgen.name" . }}
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
      {{- range . }}
      - name: {{ quote . }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: operator
        image: {{ include "textgen.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: [python, -m, textgen_operator]
        env:
        - {name: TEXTGEN_OPERATOR_CONFIG, value: /etc/textgen/defaults.json}
        - {name: TEXTGEN_OPERATOR_HEALTH_PORT, value: "8080"}
        - {name: TEXTGEN_OPERATOR_METRICS_PORT, value: "9090"}
        - {name: USER, value: textgen}  # kopf asks for a user name
        ports:
        - {name: health, containerPort: 8080}
        - {name: metrics, containerPort: 9090}
        startupProbe:
          httpGet: {path: /healthz, port: health}
          periodSeconds: 1
          failureThreshold: 120
        livenessProbe:
          httpGet: {path: /healthz, port: health}
          timeoutSeconds: 10
          failureThreshold: 6
        resources: {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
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
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 6 }}
      {{- end }}
