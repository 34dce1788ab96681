# Settings for the gpufrac broker on The Littlest JupyterHub.
# After a change, run `systemctl restart gpufrac`. `gpufrac broker --help-all` lists every setting.
c = get_config()  # noqa: F821

# At first the broker only records who uses the GPUs, for `gpufrac usage`.
# Remove this line when you want it to hand out shares.
c.Broker.mode = "observe"
# The Littlest JupyterHub names each Unix account after its user, with `jupyter-` in front.
c.Broker.accounts = {"jupyter-*": "*"}
