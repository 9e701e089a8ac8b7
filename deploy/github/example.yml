# A workflow that tests pull requests in hutch. Put in the repository and commit of your copy of hutch.
name: test
on: pull_request
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: OWNER/hutch/deploy/github@COMMIT
        id: hutch
        with:
          allow-hosts: |
            pypi.org
            files.pythonhosted.org
          install: |
            python3 -m venv .venv
            .venv/bin/pip install . pytest
          run: .venv/bin/pytest --junitxml=results.xml
          artifacts: results.xml
          timeout: 10m
      - uses: actions/upload-artifact@v4
        if: ${{ always() && steps.hutch.outputs.artifacts }}
        with:
          name: results
          path: ${{ steps.hutch.outputs.artifacts }}
