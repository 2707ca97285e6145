apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
components: []
  # - components/drain                # lets agents cordon and evict; without it such plans are withheld
  # - components/taint                # lets agents set nodetend's taint where a policy asks for it
  # - components/programs             # lets custom checks and monitors run programs, as root on every node
  # - components/prometheus-operator  # a PodMonitor and the alert rules
