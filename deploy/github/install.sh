#!/bin/bash
# The action's first step: builds and installs the hutch that the action came with, unless the runner
# has one, and prepares the runner for it. Runs as the runner's user, and uses sudo.
set -euo pipefail

refuse() {
    echo "::error::hutch: $*"
    exit 125
}

in_workspace() {
    [[ $(realpath "$1")/ == "$(realpath "$GITHUB_WORKSPACE")"/* ]]
}

case ${INPUT_SETUP,,} in
true | false) setup=${INPUT_SETUP,,} ;;
auto) [[ ${RUNNER_ENVIRONMENT-} == github-hosted ]] && setup=true || setup=false ;;
*) refuse "the input setup must be true, false or auto" ;;
esac
if in_workspace "$GITHUB_ACTION_PATH"; then
    refuse "the action is in the workspace, where a pull request can change it and its policy;" \
        "name it as OWNER/REPOSITORY/deploy/github@COMMIT"
fi

((EUID == 0)) && as_root=() || as_root=(sudo)
if ! command -v hutch >/dev/null; then
    # shellcheck source=scripts/common.sh
    . "$GITHUB_ACTION_PATH/../../scripts/common.sh"
    build "$RUNNER_TEMP/hutch-build" -DHUTCH_TESTS=OFF
    "${as_root[@]}" cmake --install "$RUNNER_TEMP/hutch-build" --prefix /usr/local >/dev/null
fi
hutch=$(command -v hutch)
if in_workspace "$hutch"; then
    refuse "the first hutch on PATH is in the workspace, where a pull request can change it and" \
        "its policy; take that folder off PATH"
fi
# Root needs none.
if $setup && ((EUID != 0)); then
    sudo "$hutch" setup --yes
fi
