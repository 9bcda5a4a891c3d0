{{- if .Values.podDisruptionBudget.enabled }}
{{- range $shard := include "berth.shards" . | fromJsonArray }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "berth.metadata" (list $ (include "berth.shardName" (list $ $shard)) (include "berth.namespace" $)) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "berth.shardSelector" (list $ $shard) | nindent 6 }}
{{- end }}
{{- end }}
