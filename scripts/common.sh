# shellcheck shell=bash disable=SC2034
# Shared by the scripts that set a machine up. Sourcing it enters the repository.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

product_packages=(
    gcc libc6-dev make cmake pkg-config
    libarchive-dev libc-ares-dev libcap-dev libcjson-dev libcurl4-openssl-dev libgit2-dev
    libisal-dev libmnl-dev libnl-route-3-dev libseccomp-dev libslirp-dev nettle-dev zlib1g-dev
    libglib2.0-dev # slirp.pc requires it, and libslirp-dev does not bring it
    debian-archive-keyring mmdebstrap mount uidmap
)
# The tests start their own copies of these. Each has a service of its name, which is left off.
server_packages=(docker-registry nginx postgresql)
test_packages=(
    libcmocka-dev python3-pytest python3-pytest-xdist python3-venv python3-yaml
    python3-django python3-numpy python3-pip-whl python3-psycopg2 python3-websockets
    bsdutils busybox-static bzip2 gdb git nodejs procps strace tmux vim-tiny xz-utils zstd
    curl dnsmasq-base iproute2 iputils-ping openssl tinyproxy-bin
    dpkg-dev file groff-base zsh
    runc skopeo umoci
    "${server_packages[@]}"
)
# Some builds of nodejs bring their own, and conflict with Debian's.
command -v npm >/dev/null || test_packages+=(npm)
framework_packages=(chromium openssl)
sanitizer_packages=(clang libclang-rt-dev)
lint_packages=(clang-tidy git libcmocka-dev python3-venv shellcheck)

# Installs those of the packages that are missing, with sudo unless the caller is root.
install_packages() {
    local package missing=() as_root=()
    command -v apt-get >/dev/null || {
        echo "This is not Debian or Ubuntu, so make sure yourself that it has: $*" >&2
        return
    }
    for package; do
        dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null || {
            echo "There is no sudo here. As root, run: apt-get install ${missing[*]}" >&2
            return 1
        }
        as_root=(sudo)
    fi
    echo "Installing: ${missing[*]}"
    "${as_root[@]}" apt-get update -qq
    # Offline, systemctl starts nothing that a package asks it to.
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
    for package in "${server_packages[@]}"; do
        if [[ " ${missing[*]} " == *" $package "* && -d /run/systemd/system ]]; then
            "${as_root[@]}" systemctl --quiet disable "$package.service"
        fi
    done
}

# build FOLDER [CMAKE-OPTION...]
build() {
    local folder=$1
    shift
    install_packages "${product_packages[@]}"
    echo "Building into $folder/"
    cmake -S . -B "$folder" -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_TARGET_MESSAGES=OFF "$@" >/dev/null
    cmake --build "$folder" --parallel "$(nproc)"
}
