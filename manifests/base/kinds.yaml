# What each agent stores for workstations, under its Node's name. The strings hold JSON; see docs/architecture.md.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereports.nodetend.io
spec:
  group: nodetend.io
  scope: Cluster
  names: {kind: NodeReport, singular: nodereport, plural: nodereports}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Problems, type: integer, jsonPath: .problems}
        - {name: Agent, type: string, jsonPath: .agent}
        - {name: Written, type: date, jsonPath: .writtenAt}
      schema:
        openAPIV3Schema:
          description: A node's last full report. `nodetend node NAME` prints it.
          type: object
          properties:
            schema: {type: integer}
            content: {type: string}
            outlook: {type: string}
            answer: {type: string}
            problems: {type: integer}
            agent: {type: string}
            writtenAt: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodehistories.nodetend.io
spec:
  group: nodetend.io
  scope: Cluster
  names: {kind: NodeHistory, singular: nodehistory, plural: nodehistories}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          description: A node's repairs and changes. `nodetend history` and `nodetend timeline` print them.
          type: object
          properties:
            schema: {type: integer}
            content: {type: string}
