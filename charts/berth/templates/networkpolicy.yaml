{{- if .Values.networkPolicy.enabled }}
{{- $ports := list }}
{{- range concat .Values.networkPolicy.apiServerPorts .Values.networkPolicy.teleportPorts (compact (list .Values.teleport.proxyAddr .Values.teleport.authAddr)) }}
{{- $ports = toString . | splitList ":" | last | atoi | append $ports }}
{{- end -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "berth.metadata" (list . (include "berth.fullname" .) (include "berth.namespace" .)) }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {protocol: TCP, port: {{ .Values.ports.metrics }}}
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    - ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
        {{- range uniq $ports }}
        - {protocol: TCP, port: {{ . }}}
        {{- end }}
    {{- with .Values.networkPolicy.extraEgress }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
