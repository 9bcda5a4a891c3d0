{{/*
What a text of each kind may say. Each "berth.syntax.<kind>" takes the text. It gives nothing if
the text is good, and otherwise the words that follow "it must be".
*/}}

{{- define "berth.pattern.dnsLabel" }}[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?{{ end }}
{{- define "berth.pattern.subdomain" }}[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*{{ end }}
{{- define "berth.pattern.labelValue" }}[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?{{ end }}
{{- define "berth.pattern.labelKey" }}({{ include "berth.pattern.subdomain" . }}/)?{{ include "berth.pattern.labelValue" . }}{{ end }}
{{- define "berth.pattern.tag" }}\w[\w.-]{0,127}{{ end }}
{{- define "berth.pattern.digest" }}sha256:[0-9a-f]{64}{{ end }}
{{- define "berth.pattern.repository" }}
{{- $label := `[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?` }}
{{- $part := `[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*` }}
{{- printf `((%s(\.%s)*|\[[0-9A-Fa-f:]+\])(:[0-9]+)?/)?%s(/%s)*` $label $label $part $part }}
{{- end }}

{{/* Takes the name of a pattern above, and a text. Gives "true" if all of the text matches. */}}
{{- define "berth.matches" }}
{{- if regexMatch (printf "^(%s)$" (include (print "berth.pattern." (index . 0)) .)) (index . 1) }}true{{ end }}
{{- end }}

{{- define "berth.syntax.namespace" }}
{{- if not (include "berth.matches" (list "dnsLabel" .)) -}}
a namespace's name: at most 63 lower-case letters, digits and inner '-'
{{- end }}
{{- end }}

{{- define "berth.syntax.level" }}
{{- if not (include "berth.matches" (list "dnsLabel" .)) -}}
a level's name: at most 63 lower-case letters, digits and inner '-'
{{- end }}
{{- end }}

{{- define "berth.syntax.shard" }}
{{- if not (include "berth.matches" (list "dnsLabel" .)) -}}
a shard's name: at most 63 lower-case letters, digits and inner '-'
{{- end }}
{{- end }}

{{- define "berth.syntax.joinToken" }}
{{- if not (regexMatch `^[^\s,]+$` .) -}}
the name of a Teleport join token, with no space or comma
{{- end }}
{{- end }}

{{/* Of an object, by Kubernetes' rule. */}}
{{- define "berth.syntax.objectName" }}
{{- if or (gt (len .) 253) (not (include "berth.matches" (list "subdomain" .))) -}}
a name of at most 253 lower-case letters, digits, and inner '-' or '.'
{{- end }}
{{- end }}

{{/* In a flag, by berth's rule. */}}
{{- define "berth.syntax.name" }}
{{- with include "berth.syntax.objectName" . }}{{ . }}
{{- else }}{{ if regexMatch `[^.]{64}` . }}a name with at most 63 characters between dots{{ end }}
{{- end }}
{{- end }}

{{- define "berth.syntax.labelValue" }}
{{- if not (include "berth.matches" (list "labelValue" .)) -}}
a label's value: at most 63 letters, digits, and inner '-', '_' or '.'
{{- end }}
{{- end }}

{{- define "berth.syntax.labelKey" }}
{{- if or (regexMatch `^[^/]{254}` .) (not (include "berth.matches" (list "labelKey" .))) -}}
a key such as team or example.com/team
{{- end }}
{{- end }}

{{- define "berth.syntax.copiedLabel" }}
{{- $reserved := list "berth.dev" "teleport.dev" "teleport.internal" "argocd.argoproj.io" }}
{{- if include "berth.syntax.labelKey" (regexReplaceAll `/\*$` . "/any") -}}
a label's key such as team, or a prefix such as example.com/*
{{- else if and (contains "/" .) (has (splitList "/" . | first) $reserved) -}}
outside {{ join "/, " $reserved }}/, since tenants write a Cluster's labels
{{- end }}
{{- end }}

{{- define "berth.syntax.selector" }}
{{- $key := include "berth.pattern.labelKey" . }}
{{- $value := printf `\s*(%s)?\s*` (include "berth.pattern.labelValue" .) }}
{{- $term := printf `\s*(!\s*%s|%s(\s*(=|==|!=)%s|\s*[<>]\s*[0-9]+|\s+(in|notin)\s*\(%s(,%s)*\))?)\s*` $key $key $value $value $value }}
{{- if and (trim .) (not (regexMatch (printf `^%s(,%s)*$` $term $term) .)) -}}
a label selector such as team=a or "tier in (dev, test),!legacy"
{{- end }}
{{- end }}

{{- define "berth.syntax.host" }}
{{- $label := `\w([\w-]{0,61}\w)?` }}
{{- if or (gt (len .) 253) (regexMatch `(^|\.)[0-9]+\.?$` .) (not (regexMatch (printf `^%s(\.%s)*\.?$` $label $label) .)) -}}
a DNS name such as teleport.example.com
{{- end }}
{{- end }}

{{/* Takes a host as it stands before a port. Gives "true" for an IP address. */}}
{{- define "berth.isIP" }}
{{- $byte := `(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])` }}
{{- $some := `[0-9A-Fa-f]{1,4}(:[0-9A-Fa-f]{1,4})*` }}
{{- $groups := regexFindAll `[0-9A-Fa-f]+` . -1 | len }}
{{- if or
  (regexMatch (printf `^%s(\.%s){3}$` $byte $byte) .)
  (and (eq $groups 8) (regexMatch (printf `^\[%s\]$` $some) .))
  (and (lt $groups 8) (regexMatch (printf `^\[(%s)?::(%s)?\]$` $some $some) .))
}}true{{ end }}
{{- end }}

{{- define "berth.syntax.address" }}
{{- $host := regexReplaceAll `:[0-9]{1,5}$` . "" }}
{{- $port := splitList ":" . | last | atoi }}
{{- if or (eq $host .) (and (include "berth.syntax.host" $host) (not (include "berth.isIP" $host))) -}}
a host and a port such as teleport.example.com:443, with no scheme or path
{{- else if or (lt $port 1) (gt $port 65535) -}}
a host and a port from 1 to 65535
{{- end }}
{{- end }}

{{- define "berth.milliseconds" }}
{{- $units := dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000 }}
{{- $sum := 0.0 }}
{{- range regexFindAll `[0-9]+(\.[0-9]+)?(ms|s|m|h)` (toString .) -1 }}
{{- $sum = mulf (regexFind `[0-9.]+` .) (get $units (regexFind `[a-z]+` .)) | addf $sum }}
{{- end }}
{{- $sum }}
{{- end }}

{{- define "berth.syntax.duration" }}
{{- if or (gt (len .) 64) (not (regexMatch `^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$` .)) -}}
a duration such as 90s or 1h30m, in the units h, m, s and ms (a day is 24h)
{{- else if gt (include "berth.milliseconds" . | float64) (include "berth.milliseconds" "87600h" | float64) -}}
at most 87600h
{{- end }}
{{- end }}

{{- define "berth.syntax.scrapeInterval" }}
{{- if not (regexMatch `^([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$` .) -}}
a duration such as 30s or 1m30s, in whole numbers and with the largest unit first
{{- end }}
{{- end }}

{{- define "berth.syntax.repository" }}
{{- if not (include "berth.matches" (list "repository" .)) -}}
an image's name in lower case, such as registry.example.com/berth, with no scheme, tag or digest
{{- end }}
{{- end }}

{{- define "berth.syntax.tag" }}
{{- if not (include "berth.matches" (list "tag" .)) -}}
an image tag: at most 128 letters, digits, '_', '.' and '-'
{{- end }}
{{- end }}

{{- define "berth.syntax.teleportVersion" }}
{{- if . }}{{ include "berth.syntax.tag" (trimPrefix "v" .) }}{{ end }}
{{- end }}

{{- define "berth.syntax.digest" }}
{{- if not (include "berth.matches" (list "digest" .)) -}}
sha256: and 64 hexadecimal digits
{{- end }}
{{- end }}

{{- define "berth.syntax.chartRepo" }}
{{- if not (regexMatch `^(https|oci)://[^\s/?#@:][^\s/?#@]*(/[^\s?#]*)?$` .) -}}
a URL that begins with https:// or oci://, with no user, password or query
{{- end }}
{{- end }}

{{- define "berth.syntax.chartVersion" }}
{{- $number := `(0|[1-9][0-9]*)` }}
{{- $word := `(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)` }}
{{- if not (regexMatch (printf `^v?%s(\.%s){2}(-%s(\.%s)*)?(\+[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*)?$` $number $number $word $word) .) -}}
one exact version such as 18.7.6, not a range
{{- end }}
{{- end }}
