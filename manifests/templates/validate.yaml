{{- if and .Values.config (dig "validateConfig" true .Values.AsMap) }}
{{- $base := (.Files.Get "base/daemonset.yaml" | fromYaml).spec.template.spec }}
apiVersion: batch/v1
kind: Job
metadata:
  name: nodetend-validate
  namespace: {{ quote .Release.Namespace }}
  labels: {{ default dict .Values.commonLabels | toJson }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      # With the agents' own label, `fleet` would take this pod for one.
      labels: {{ omit (default dict .Values.commonLabels) "app.kubernetes.io/name" | toJson }}
      # The ConfigMap does not exist yet, or still has the old config.
      annotations:
        config: {{ include "nodetend.config" . | quote }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      nodeSelector: {{ merge (dict) (default dict .Values.nodeSelector) $base.nodeSelector | toJson }}
      affinity: {{ default dict .Values.affinity | toJson }}
      # Never every taint, or the pod could be sent to a node that is down.
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        {{- range .Values.tolerations }}
        {{- if .key }}
        - {{ toJson . }}
        {{- end }}
        {{- end }}
      imagePullSecrets: {{ default list .Values.imagePullSecrets | toJson }}
      containers:
        - name: validate
          image: {{ include "nodetend.image" . | quote }}
          imagePullPolicy: {{ include "nodetend.pullPolicy" . }}
          args: [validate, /etc/nodetend/config.yaml]
          resources: {{ (first $base.containers).resources | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/nodetend}
      volumes:
        - name: config
          downwardAPI:
            items:
              - {path: config.yaml, fieldRef: {fieldPath: "metadata.annotations['config']"}}
{{- end }}
