apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - kinds.yaml
  - rbac.yaml
  - people.yaml
  - admission.yaml
  - gke.yaml
  - openshift.yaml
  - daemonset.yaml
configMapGenerator:
  - name: nodetend
    namespace: nodetend
    files: [config.yaml]
    # The agent reloads the file. A changing name would restart every agent instead.
    options: {disableNameSuffixHash: true}
