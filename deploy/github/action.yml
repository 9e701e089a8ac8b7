# Inputs reach the scripts as variables only. Written into a `run` line, they would become code.
name: hutch
description: Runs a script on an untrusted checkout, in a sandbox with no network and no secrets

inputs:
  run:
    description: The bash script to run. It starts in the checkout, and has no network.
    required: true
  install:
    description: A bash script that runs first, and can reach the hosts of allow-hosts.
  allow-hosts:
    description: The rules for install, as for --allow-host; one on each line.
  artifacts:
    description: Files or folders to copy out at the end, however it ends; one on each line.
  artifacts-limit:
    description: The most to copy out in all.
  env:
    description: Variables for the scripts, as NAME=VALUE; one on each line.
  path:
    description: The checkout, relative to the workspace.
    default: .
  read-only:
    description: More folders of the runner to show, read-only; one on each line.
  image:
    description: The root filesystem. The image host has the runner's /usr.
    default: host
  memory:
    description: As for --memory.
  cpus:
    description: As for --cpus.
  pids:
    description: As for --pids.
  disk:
    description: As for --disk.
  timeout:
    description: As for --timeout; for each of the two scripts.
  setup:
    description: Whether to run `sudo hutch setup`; true, false, or auto for GitHub's own runners.
    default: auto

outputs:
  status:
    description: The exit status of hutch.
    value: ${{ steps.job.outputs.status }}
  outcome:
    description: exited, timed_out, stopped, not_runnable or hutch_error.
    value: ${{ steps.job.outputs.outcome }}
  report:
    description: The path of the JSON report.
    value: ${{ steps.job.outputs.report }}
  artifacts:
    description: The folder that holds the artifacts.
    value: ${{ steps.job.outputs.artifacts }}

runs:
  using: composite
  steps:
    - name: Install hutch
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        INPUT_SETUP: ${{ inputs.setup }}
      run: exec bash "$GITHUB_ACTION_PATH/install.sh"
    - name: Run the job in a sandbox
      id: job
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        INPUT_RUN: ${{ inputs.run }}
        INPUT_INSTALL: ${{ inputs.install }}
        INPUT_ALLOW_HOSTS: ${{ inputs.allow-hosts }}
        INPUT_ARTIFACTS: ${{ inputs.artifacts }}
        INPUT_ARTIFACTS_LIMIT: ${{ inputs.artifacts-limit }}
        INPUT_ENV: ${{ inputs.env }}
        INPUT_PATH: ${{ inputs.path }}
        INPUT_READ_ONLY: ${{ inputs.read-only }}
        INPUT_IMAGE: ${{ inputs.image }}
        INPUT_MEMORY: ${{ inputs.memory }}
        INPUT_CPUS: ${{ inputs.cpus }}
        INPUT_PIDS: ${{ inputs.pids }}
        INPUT_DISK: ${{ inputs.disk }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
      run: exec python3 -I "$GITHUB_ACTION_PATH/job.py"
