# What `kubeadm init` is given on n1. `lab init` fills in the versions.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.168.77.11}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v@KUBERNETES@
imageRepository: lab.test
networking: {podSubnet: 10.244.0.0/16}
# etcd and CoreDNS are in the one version that is packaged, also after an upgrade.
etcd: {local: {imageTag: "@ETCD@"}}
dns: {imageTag: v@COREDNS@}
# On a busy machine they would lose their leases, and exit.
controllerManager: {extraArgs: [{name: leader-elect, value: "false"}]}
scheduler: {extraArgs: [{name: leader-elect, value: "false"}]}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# containerd 2 announces its own driver, which the kubelet then takes instead. So a node with the systemd driver can join too.
cgroupDriver: cgroupfs
failSwapOn: false
oomScoreAdj: 0
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
# Zero leaves these as they are: the nodes share this machine's kernel.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
oomScoreAdj: 0
