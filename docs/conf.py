"""Settings for Sphinx. Build the site with: sphinx-build -W -b html docs docs/_build"""

from jupyter_gpufrac import __version__

project = "jupyter-gpufrac"
release = __version__
extensions = ["myst_parser", "sphinx_copybutton"]
exclude_patterns = ["_build"]
myst_heading_anchors = 4  # so that links to headings work as they do in plain Markdown

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_copyright = False
html_sidebars: dict[str, list[str]] = {"index": []}
