{{- $namespace := include "berth.namespace" . }}
{{- if and .Values.rbac.create (ne .Values.outputNamespace $namespace) }}
{{- $name := printf "%s-reader" (include "berth.qualifiedName" .) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "berth.metadata" (list . $name .Values.outputNamespace) }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
---
# `berth wait` follows the Cluster and its status too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "berth.metadata" (list . $name "") }}
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch]
  - apiGroups: [berth.dev]
    resources: [clusteraccesses]
    verbs: [get, list, watch]
{{- with .Values.readers }}
---
{{ include "berth.binding" (list $ "Role" $name $.Values.outputNamespace .) }}
---
{{ include "berth.binding" (list $ "ClusterRole" $name "" .) }}
{{- end }}
{{- end }}
