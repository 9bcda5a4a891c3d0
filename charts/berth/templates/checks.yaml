{{- /* Renders nothing. It refuses, all at once and in words, the values that could not work. */}}
{{- $faults := list }}
{{- range list "required" "texts" "durations" "images" "metadata" "readers" "join" "agent" "roles" "shards" "pods" }}
{{- $faults = include (print "berth.faults." .) $ | splitList "\n" | compact | concat $faults }}
{{- end }}
{{- with $faults }}
{{- fail (printf "berth cannot work with these values:\n- %s" (join "\n- " .)) }}
{{- end }}
