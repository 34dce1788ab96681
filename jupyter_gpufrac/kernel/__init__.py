"""What runs inside users' kernels, in any environment: standard library only, and Python 3.8."""
