# The image to run. It is required: build it from deploy/Dockerfile, and push it to your registry.
image: ""
# The secrets that Kubernetes needs to pull that image.
imagePullSecrets: []

# The labels and tolerations that select the nodes with GPUs.
nodeSelector:
  nvidia.com/gpu.present: "true"
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
# The runtime class that gives gpufrac's own containers NVIDIA's driver.
runtimeClassName: nvidia
# The CDI kind that brings the driver's libraries into a pod.
# `nvidia-ctk cdi generate` makes it.
libraries: nvidia.com/gpu
# The kubelet's folder on each node.
kubeletDir: /var/lib/kubelet
# The folder on each node from which the container runtime reads CDI files.
cdiDir: /var/run/cdi

# Settings for the broker on each node, such as {idle_after: 600}.
broker: {}

# The name of the hub's service account. It is allowed to manage GPUShares in this namespace.
hubServiceAccount: hub
# Other namespaces whose pods may borrow GPU memory. Pods in this namespace always may.
loanNamespaces: []
