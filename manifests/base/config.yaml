# Every key is optional; docs/configuration.md lists them. A policy does nothing until a Node's label names it.
policies:
  safe:
    repair: [all]
