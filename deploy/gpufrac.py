# Settings for `gpufrac broker`; `gpufrac broker --help-all` lists them.
# After a change: systemctl restart gpufrac
c = get_config()  # noqa: F821

# It only records use, for `gpufrac usage`. Remove this line to hand out shares.
c.Broker.mode = "observe"
# The Littlest JupyterHub puts `jupyter-` before a user's name to make their account's.
c.Broker.accounts = {"jupyter-*": "*"}
