"""The jupyter_server extension: it tells the broker which kernels are running cells, and
serves the widget."""
