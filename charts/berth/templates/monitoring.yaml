{{- $namespace := include "berth.namespace" . }}
{{- $name := include "berth.fullname" . }}
{{- with .Values.monitoring.podMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "berth.metadata" (list $ $name $namespace .) }}
spec:
  selector:
    matchLabels:
      {{- include "berth.operatorSelector" $ | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .interval }}
      {{- if $.Values.shards }}
      {{- /* The alerts keep this label, so that a healthy shard does not hide another. */}}
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_{{ regexReplaceAll `\W` (include "berth.shardLabel" $) "_" }}]
          targetLabel: shard
      {{- end }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.prometheusRule }}
{{- if .enabled }}
{{- $alerts := $.Files.Get "dashboards/alerts.yaml" | fromYaml }}
{{- /* A shard with no pod has no series. Only the chart's own PodMonitor is known to set this label. */}}
{{- if $.Values.monitoring.podMonitor.enabled }}
{{- range $alerts.groups }}
{{- range $rule := .rules }}
{{- if eq $rule.alert "BerthNoLeader" }}
{{- range $.Values.shards }}
{{- $_ := set $rule "expr" (printf "%s or absent(berth_leader{shard=%q})" $rule.expr .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- /* `absent` gives no namespace, by which an AlertmanagerConfig routes alerts. */}}
{{- range $alerts.groups }}
{{- range $rule := .rules }}
{{- if eq $rule.alert "BerthNoLeader" }}
{{- $_ := set $rule.labels "namespace" $namespace }}
{{- end }}
{{- end }}
{{- end }}
{{- /* A published chart knows where its own runbook is. */}}
{{- with $url := .runbookURL | default (index $.Chart.Annotations "berth.dev/runbook") }}
{{- range $alerts.groups }}
{{- range .rules }}
{{- $_ := set .annotations "runbook_url" (printf "%s#%s" $url (lower .alert)) }}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "berth.metadata" (list $ $name $namespace .) }}
spec:
  {{- toYaml $alerts | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
{{ include "berth.metadata" (list $ (printf "%s-dashboard" $name) $namespace .) }}
data:
  {{- ($.Files.Glob "dashboards/berth.json").AsConfig | nindent 2 }}
{{- end }}
{{- end }}
