{{- if .Values.serviceAccount.create -}}
apiVersion: v1
kind: ServiceAccount
{{ include "berth.metadata" (list . (include "berth.serviceAccount" .) (include "berth.namespace" .) .Values.serviceAccount) }}
automountServiceAccountToken: {{ .Values.serviceAccount.automount }}
{{- end }}
