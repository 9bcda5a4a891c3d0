{{- /*
This renders nothing. Helm renders before it changes anything, so a failure leaves the release as it is.
It renders the files in reverse order of their names, so these messages come before any other error.
*/}}
{{- with include "berth.unsafeUpgrade" . | trim }}
{{- fail . }}
{{- end }}

{{- $mistakes := list }}
{{- range list "required" "texts" "identity" "readers" "agent" "pods" }}
{{- $mistakes = include (print "berth.mistakes." .) $ | splitList "\n" | compact | concat $mistakes }}
{{- end }}
{{- with $mistakes }}
{{- fail (printf "berth cannot work with these values:\n- %s" (join "\n- " .)) }}
{{- end }}
