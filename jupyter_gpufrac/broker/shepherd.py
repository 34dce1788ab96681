"""A broker of release 1 that is still running after an upgrade starts its jobs by this name."""

import runpy

if __name__ == "__main__":
    runpy.run_module("jupyter_gpufrac.broker.jobs.runner", run_name="__main__")
