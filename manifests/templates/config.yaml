{{- $metadata := dict "name" "nodetend" "namespace" .Release.Namespace }}
{{- $data := dict "config.yaml" (include "nodetend.config" .) }}
{{- include "nodetend.object" (list $ (dict "apiVersion" "v1" "kind" "ConfigMap" "metadata" $metadata "data" $data) dict) }}
