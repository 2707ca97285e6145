# Whoever can edit the ConfigMap nodetend can then run code as root on every node.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: nodetend}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: NODETEND_ALLOW_PROGRAMS, value: "true"}
