{{- $v := .Values }}
{{- $secret := default $v.joinTokenSecret.name $v.secretName }}
{{- $account := default .Release.Name $v.serviceAccount.name }}
{{- /* Older charts ignore teleportClusterName. */}}
{{- $audience := and (semverCompare ">=18.1.5" .Chart.Version) $v.teleportClusterName }}
{{- if $v.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $account }}
  namespace: {{ .Release.Namespace }}
---
{{- end }}
{{- if $v.joinTokenSecret.create }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  namespace: {{ .Release.Namespace }}
stringData:
  # With no token this renders all the same, as Teleport's chart does.
  auth-token: {{ default $v.authToken $v.joinParams.tokenName | printf "%s\n" | toJson }}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ default .Release.Name $v.roleName }}
  namespace: {{ .Release.Namespace }}
rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ default .Release.Name $v.roleBindingName }}
  namespace: {{ .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ default .Release.Name $v.roleName }}
subjects: [{kind: ServiceAccount, name: {{ $account }}, namespace: {{ .Release.Namespace }}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ $v.highAvailability.replicaCount }}
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
      annotations: {checksum/config: {{ include "config" . | sha256sum | quote }}}
    spec:
      serviceAccountName: {{ $account }}
      tolerations: {{ toJson $v.tolerations }}
      containers:
        - name: teleport
          image: "{{ if $v.enterprise }}{{ $v.enterpriseImage }}{{ else }}{{ $v.image }}{{ end }}:{{ default .Chart.Version $v.teleportVersionOverride }}"
          resources: {{ toJson $v.resources }}
          env:
            {{- range $v.extraEnv }}
            - {{ toJson . }}
            {{- end }}
            {{- if $audience }}
            - {name: KUBERNETES_TOKEN_PATH, value: /var/run/secrets/tokens/join-sa-token}
            {{- end }}
          volumeMounts:
            {{- range $v.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
            {{- if $audience }}
            - {name: join-sa-token, mountPath: /var/run/secrets/tokens}
            {{- end }}
            - {name: config, mountPath: /etc/teleport}
            - {name: token, mountPath: /etc/teleport-secrets}
      volumes:
        {{- range $v.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
        {{- if $audience }}
        - name: join-sa-token
          projected:
            sources: [serviceAccountToken: {path: join-sa-token, expirationSeconds: 600, audience: {{ $audience }}}]
        {{- end }}
        - {name: config, configMap: {name: {{ .Release.Name }}}}
        - {name: token, secret: {secretName: {{ $secret }}}}
