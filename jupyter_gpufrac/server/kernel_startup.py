# PYTHONSTARTUP for kernels: it defines %gpufrac even where this package is not installed, then runs
# the user's own start-up file. It runs in the user's namespace, so it leaves no name there, and it
# has no docstring to become theirs.


def _gpufrac_start() -> None:
    import os
    import sys
    from importlib import util

    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    # Under a name of its own, in case the kernel's environment has another version.
    spec = util.spec_from_file_location("_gpufrac", os.path.join(package, "__init__.py"))
    if shell and spec and spec.loader and sys.version_info[:2] > (3, 7):
        module = sys.modules[spec.name] = util.module_from_spec(spec)
        spec.loader.exec_module(module)
        module.load_ipython_extension(shell)
    own = os.path.expanduser(os.environ.get("GPUFRAC_USER_PYTHONSTARTUP", ""))
    if os.path.isfile(own):
        with open(own, "rb") as file:
            exec(compile(file.read(), own, "exec"), globals())


try:
    _gpufrac_start()
finally:
    del _gpufrac_start
