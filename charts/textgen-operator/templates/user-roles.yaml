{{- if .Values.userRoles }}
# Whoever may create pods in a namespace may create services and gateways there, and whoever may view it may view them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: textgen-edit
  labels: {{- include "textgen-operator.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- apiGroups: [textgen.dev]
  resources: [textgenservices, textgenservices/scale, textgengateways, textgengateways/scale]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: textgen-view
  labels: {{- include "textgen-operator.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [textgen.dev]
  resources: [textgenservices, textgenservices/scale, textgengateways, textgengateways/scale]
  verbs: [get, list, watch]
{{- end }}
