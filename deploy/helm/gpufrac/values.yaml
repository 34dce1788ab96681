# Built from deploy/Dockerfile, and pushed to a registry of yours.
image: ""
imagePullSecrets: []

# Which nodes have GPUs, and how a container there gets NVIDIA's driver.
nodeSelector:
  nvidia.com/gpu.present: "true"
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
runtimeClassName: nvidia
# The CDI kind that brings the driver's libraries into a pod; `nvidia-ctk cdi generate` makes it.
libraries: nvidia.com/gpu
kubeletDir: /var/lib/kubelet
cdiDir: /var/run/cdi

# Any of the broker's settings, such as idle_after.
broker: {}

# The hub's service account in this namespace, which may then manage GPUShares here.
hubServiceAccount: hub
# Namespaces, beside this one, whose pods may borrow.
loanNamespaces: []
