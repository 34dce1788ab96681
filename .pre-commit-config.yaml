# Quick checks before each commit. To turn them on, run: pip install pre-commit && pre-commit install
# They all come from the package index. .ci/run has the slower checks.
exclude: _pb2 # generated code
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: Lint the Python
        entry: ruff check --fix --force-exclude
        language: python
        additional_dependencies: &tools [ruff, pre-commit-hooks]
        types_or: [python, jupyter]
      - id: ruff-format
        name: Format the Python
        entry: ruff format --force-exclude
        language: python
        additional_dependencies: *tools
        types_or: [python, jupyter]
      - id: check-json
        name: Check the JSON
        entry: check-json
        language: python
        additional_dependencies: *tools
        types: [json]
      - id: check-toml
        name: Check the TOML
        entry: check-toml
        language: python
        additional_dependencies: *tools
        types: [toml]
      - id: check-yaml
        name: Check the YAML
        entry: check-yaml --allow-multiple-documents
        language: python
        additional_dependencies: *tools
        types: [yaml]
        exclude: ^deploy/helm/gpufrac/templates/ # these are YAML only once Helm has filled them in
      - id: check-merge-conflict
        name: Look for the marks of a merge conflict
        entry: check-merge-conflict
        language: python
        additional_dependencies: *tools
        types: [text]
      - id: check-added-large-files
        name: Look for large files
        entry: check-added-large-files
        language: python
        additional_dependencies: *tools
      - id: detect-private-key
        name: Look for private keys
        entry: detect-private-key
        language: python
        additional_dependencies: *tools
        types: [text]
