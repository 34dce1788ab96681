"""The admin's page: a JupyterHub service, which `hub_spawner.admin_service` configures.

`handlers` checks who is asking and renders `templates`. `nodes` reaches the brokers, and `actions`
carries out what the buttons ask for. `timeline` and `usage` arrange the two charts, and `wording`
has the words that the templates and the actions share.
"""
