{{- $namespace := include "berth.namespace" . }}
{{- $name := include "berth.fullname" . }}
{{- $qualified := include "berth.qualifiedName" . }}
{{- $account := include "berth.serviceAccount" . }}
{{- $operator := list (dict "kind" "ServiceAccount" "name" $account "namespace" $namespace) }}
{{- $sharedTbot := eq .Values.credentials.source "tbot" }}
{{- $flux := eq .Values.agent.install "flux" }}
{{- $caaph := eq .Values.agent.install "caaph" }}
{{- $viewer := hasKey (include "berth.accessLevels" . | fromJson) "viewer" }}
{{- if .Values.rbac.create -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "berth.metadata" (list . $qualified "") }}
rules:
  # `patch` is for the finalizer.
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch, patch]
  # Tokens and agent values live beside each Cluster, and RBAC cannot select by label.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [berth.dev]
    resources: [clusteraccesses]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [berth.dev]
    resources: [kubeconfiggrants]
    verbs: [get, list, watch]
  - apiGroups: [berth.dev]
    resources: [clusteraccesses/status, kubeconfiggrants/status]
    verbs: [update]
  # A namespace's labels say which levels are open to it. The UID of kube-system identifies this cluster.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # The agent's release says what the agent is given, and how its install went.
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get, list, watch{{ if $flux }}, create, patch, delete{{ else if .Values.agent.manageReferences }}, patch{{ end }}]
  - apiGroups: [application.giantswarm.io]
    resources: [apps]
    verbs: [get, list, watch{{ if .Values.agent.manageReferences }}, patch{{ end }}]
  {{- if $flux }}
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [helmrepositories]
    verbs: [get, list, watch, create, patch, delete]
  {{- end }}
  {{- if and $flux $viewer }}
  # These bring the binding that the level `viewer` needs to each workload cluster.
  - apiGroups: [addons.cluster.x-k8s.io]
    resources: [clusterresourcesets]
    verbs: [get, list, watch, create, patch, delete]
  {{- end }}
  {{- if $caaph }}
  - apiGroups: [addons.cluster.x-k8s.io]
    resources: [helmchartproxies, clusterresourcesets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [addons.cluster.x-k8s.io]
    resources: [helmreleaseproxies]
    verbs: [list, watch]
  {{- end }}
---
{{ include "berth.binding" (list . "ClusterRole" $qualified "" $operator) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "berth.metadata" (list . $name $namespace) }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
---
{{ include "berth.binding" (list . "Role" $name $namespace $operator) }}
{{- if or $sharedTbot .Values.adopt }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "berth.metadata" (list . $qualified .Values.outputNamespace) }}
rules:
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    resourceNames: [teleport-tbot]
    verbs: [patch]
  - apiGroups: [application.giantswarm.io]
    resources: [apps]
    resourceNames: [teleport-tbot]
    verbs: [patch]
  {{- if $sharedTbot }}
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [teleport-tbot]
    verbs: [patch]
  {{- end }}
---
{{ include "berth.binding" (list . "Role" $qualified .Values.outputNamespace $operator) }}
{{- end }}
{{- end }}
