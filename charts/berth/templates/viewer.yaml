{{- if .Values.rbac.create }}
{{- $own := dict "labels" (dict "rbac.authorization.k8s.io/aggregate-to-view" "true") -}}
# Whoever has `view` in a namespace can see how its Clusters and grants stand. Neither holds a credential.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "berth.metadata" (list . (printf "%s-view" (include "berth.qualifiedName" .)) "" $own) }}
rules:
  - apiGroups: [berth.dev]
    resources: [clusteraccesses, kubeconfiggrants]
    verbs: [get, list, watch]
{{- end }}
