checks:
  disabled: []
  certificateWarning: 14d
policies:
  weekend:
    repair: [network, kubelet.exec-start]
    allowDisruption: true
    windows:
      - {days: [fri-sun], from: "22:00", to: "04:00", zone: Europe/Berlin}
    coolDown: 1h
    attempts: 2
limits:
  safe: 10
  disruptive: 1
  coolDown: 10m
  attempts: 3
  attemptsPeriod: 24h
disk:
  margin: 3%
  forecastWindow: 1h
  forecastHorizon: 6h
  scanTime: 60s
  keepImages: []
  minImageAge: 1h
  hostLogs: []
timing:
  poll: 60s
  retry: 15s
  diskPoll: 5s
  sourceDeadline: 3s
  confirm: 250ms
  heartbeat: 5m
  grace: 5m
  settle: 30s
  orphanAge: 10m
  restartWait: 30m
  mountDeadline: 10s
  logAge: 30m
  verify: 5m
  stayUp: 75s
  drain: 10m
  slot: 2m
  stepPause: 0s
host:
  distribution:
  unit:
  runtimeSocket:
  cniDir:
  kubeletRoot:
