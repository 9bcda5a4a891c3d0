{{- if .Values.rbac.create }}
{{- $own := dict }}
{{- /* `admin` takes in all that `edit` has. */}}
{{- if .Values.grants.aggregateToEdit }}
{{- $own = dict "labels" (dict "rbac.authorization.k8s.io/aggregate-to-edit" "true") }}
{{- end -}}
# For those who manage a team's grants. It reads no Secret, because Cluster API's admin kubeconfig is
# in the same namespace, and RBAC can pick out a grant's Secret only by its name.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "berth.metadata" (list . (printf "%s-tenant" (include "berth.qualifiedName" .)) "" $own) }}
rules:
  # Only berth writes a grant's status.
  - apiGroups: [berth.dev]
    resources: [kubeconfiggrants]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  # `berth wait` and `berth status` follow the Cluster and its status too.
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch]
  - apiGroups: [berth.dev]
    resources: [clusteraccesses]
    verbs: [get, list, watch]
{{- end }}
