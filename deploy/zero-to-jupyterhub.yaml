# Values for Zero to JupyterHub, in the namespace where gpufrac's chart is installed.
# The hub's image and the users' images each need this package: see deploy/Dockerfile.
hub:
  extraVolumes:
    - {name: gpufrac-admin, secret: {secretName: gpufrac-admin}}
  extraVolumeMounts:
    - {name: gpufrac-admin, mountPath: /etc/gpufrac/token, readOnly: true}
  service:
    extraPorts:
      - {name: gpufrac, port: 10110, targetPort: 10110}
  networkPolicy:
    ingress:
      - from: [{podSelector: {matchLabels: {hub.jupyter.org/network-access-hub: "true"}}}]
        ports: [{port: 10110}]
  extraConfig:
    gpufrac: |
      import hub_spawner
      from kubespawner import KubeSpawner

      class GPUFracKubeSpawner(hub_spawner.GPUFracKubeMixin, KubeSpawner):
          pass

      c.JupyterHub.spawner_class = GPUFracKubeSpawner
      c.JupyterHub.services.append(
          hub_spawner.admin_service(
              host="hub", nodes="http://gpufrac-nodes:9466", token_file="/etc/gpufrac/token/token"
          )
      )
  config:
    GPUFracMixin:
      gpu_profiles:
        - {slug: quarter, display_name: A quarter of a GPU, gpu_guarantee: 0.25, gpu_limit: 0.5}
        - {slug: half, display_name: Half a GPU, gpu_guarantee: 0.5}
        - {slug: cpu, display_name: No GPU}
singleuser:
  # Parked GPU memory counts against this: half of a card of 40 GiB, and room to work in.
  memory: {guarantee: 4G, limit: 24G}
  extraTolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
scheduling:
  # That scheduler would need the feature gate too, and rights to ResourceClaims.
  userScheduler: {enabled: false}
cull:
  # An idle kernel no longer keeps the GPU.
  timeout: 604800
