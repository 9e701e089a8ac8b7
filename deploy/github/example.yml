# A workflow that tests pull requests in hutch. OWNER and COMMIT name your copy of hutch.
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
          # A variable of the repository: the hosts of the package index and of its files.
          allow-hosts: ${{ vars.PACKAGE_HOSTS }}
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
