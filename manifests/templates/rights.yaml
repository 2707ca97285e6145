{{- $files := list "base/kinds.yaml" "base/rbac.yaml" "base/people.yaml" "base/admission.yaml" }}
{{- if .Values.drain }}
{{- $files = append $files "components/drain/rbac.yaml" }}
{{- end }}
{{- if .Values.taint }}
{{- $files = append $files "components/taint/rbac.yaml" }}
{{- end }}
{{- if dig "openShiftScc" true .Values.AsMap }}
{{- $files = append $files "base/openshift.yaml" }}
{{- end }}
{{- $conditions := printf "yourConditions, expression: %q" (default list .Values.monitorConditions | toJson) }}
{{- range $files }}
{{- range include "nodetend.file" (list $ .) | replace "yourConditions, expression: \"[]\"" $conditions | splitList "\n---\n" }}
{{- include "nodetend.object" (list $ (fromYaml .) dict) }}
{{- end }}
{{- end }}
