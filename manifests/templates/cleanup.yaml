{{- /* `lookup` is empty under `helm template`, whose output may be applied whole, hooks included. */}}
{{- if lookup "v1" "Namespace" "" "default" }}
{{- $base := (.Files.Get "base/daemonset.yaml" | fromYaml).spec.template.spec }}
{{- /* With the agents' own label, `fleet` would take the pod for one. */}}
{{- $labels := omit (default dict .Values.commonLabels) "app.kubernetes.io/name" }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- $clusterScoped := dict "name" "nodetend-cleanup" "labels" $labels "annotations" $hook }}
{{- $namespaced := merge (dict "namespace" .Release.Namespace) $clusterScoped }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $namespaced }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $clusterScoped }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- if dig "openShiftScc" true .Values.AsMap }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [hostnetwork-v2], verbs: [use]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ toJson $clusterScoped }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodetend-cleanup}
subjects:
  - {kind: ServiceAccount, name: nodetend-cleanup, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{ merge (dict "annotations" (dict "helm.sh/hook-weight" "1" "helm.sh/hook-output-log-policy" "hook-failed")) $namespaced | toJson }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 280
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      restartPolicy: Never
      serviceAccountName: nodetend-cleanup
      # The only available node may be one that nodetend has tainted or cordoned for a broken pod network.
      hostNetwork: true
      nodeSelector: {{ merge (dict) (default dict .Values.nodeSelector) $base.nodeSelector | toJson }}
      affinity: {{ default dict .Values.affinity | toJson }}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node.kubernetes.io/unschedulable, operator: Exists}
        - {key: nodetend.io/problem, operator: Exists}
        {{- range .Values.tolerations }}
        {{- if .key }}
        - {{ toJson . }}
        {{- end }}
        {{- end }}
      imagePullSecrets: {{ default list .Values.imagePullSecrets | toJson }}
      containers:
        - name: cleanup
          image: {{ include "nodetend.image" . | quote }}
          imagePullPolicy: {{ include "nodetend.pullPolicy" . }}
          args: [clean-nodes, --namespace, {{ quote .Release.Namespace }}]
          resources: {{ (first $base.containers).resources | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end }}
