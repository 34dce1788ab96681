"""The admin's page: a JupyterHub service, which `hub_spawner.admin_service` configures."""
