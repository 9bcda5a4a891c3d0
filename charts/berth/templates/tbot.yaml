{{- define "berth.tbotConfig" -}}
version: v2
proxy_server: {{ .Values.teleport.proxyAddr | quote }}
onboarding:
  join_method: kubernetes
  token: {{ include "berth.tbotJoinToken" . | quote }}
storage:
  type: memory
credential_ttl: {{ .Values.identity.tbot.credentialTTL | quote }}
renewal_interval: {{ .Values.identity.tbot.renewalInterval | quote }}
diag_addr: ":3001"
outputs:
  - type: identity
    # Lets berth have certificates issued that are pinned to one cluster each.
    allow_reissue: {{ eq .Values.credentials.source "direct" }}
    ssh_config: "off"
    destination:
      type: kubernetes_secret
      name: {{ include "berth.identitySecret" . | quote }}
{{- end }}

{{- if include "berth.runsTbot" . }}
{{- $namespace := include "berth.namespace" . }}
{{- $name := printf "%s-tbot" (include "berth.fullname" .) }}
{{- $metadata := include "berth.metadata" (list . $name $namespace) }}
{{- $config := include "berth.tbotConfig" . }}
{{- $selector := set (include "berth.selector" . | fromYaml) "app.kubernetes.io/component" "tbot" -}}
apiVersion: v1
kind: ServiceAccount
{{ $metadata }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ $metadata }}
rules:
  # tbot creates by server-side apply, so even `create` can be held to one name.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "berth.identitySecret" . | quote }}]
    verbs: [get, create, patch]
---
{{ include "berth.binding" (list . "Role" $name $namespace (list (dict "kind" "ServiceAccount" "name" $name "namespace" $namespace))) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ $metadata }}
data:
  tbot.yaml: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
{{ $metadata }}
spec:
  # tbot takes no lock on its Secret, so two must never run at once.
  replicas: 1
  revisionHistoryLimit: {{ .Values.revisionHistoryLimit }}
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    {{- /* tbot reads its configuration only once. */}}
    {{- include "berth.podMetadata" (list . $selector (dict "checksum/config" (sha256sum $config))) | nindent 4 }}
    spec:
      serviceAccountName: {{ $name | quote }}
      {{- include "berth.podSettings" . | nindent 6 }}
      containers:
        - name: tbot
          {{- include "berth.containerSettings" (list . .Values.identity.tbot) | nindent 10 }}
          args: [start, -c, /config/tbot.yaml]
          env:
            - {name: POD_NAMESPACE, value: {{ $namespace | quote }}}
            - {name: KUBERNETES_TOKEN_PATH, value: /var/run/secrets/teleport/token}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: diagnostics, containerPort: 3001}
          # tbot listens only once it has joined.
          startupProbe:
            httpGet: {path: /livez, port: diagnostics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: diagnostics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: diagnostics}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: join-token, mountPath: /var/run/secrets/teleport, readOnly: true}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name | quote }}
        - name: join-token
          projected:
            sources:
              - serviceAccountToken:
                  path: token
                  audience: {{ .Values.teleport.teleportClusterName | quote }}
                  expirationSeconds: 600
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
