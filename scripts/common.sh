# shellcheck shell=bash disable=SC2034
# Shared by the scripts that set a machine up. Sourcing it enters the repository.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

product_packages=(
    gcc libc6-dev make cmake pkg-config
    libarchive-dev libcap-dev libcjson-dev libgit2-dev libmnl-dev libseccomp-dev zlib1g-dev
    libc-ares-dev libnl-route-3-dev libslirp-dev
    debian-archive-keyring mmdebstrap mount uidmap
)
test_packages=(
    libcmocka-dev python3-numpy python3-pytest python3-pytest-xdist python3-yaml
    bsdutils busybox-static bzip2 gdb git iputils-ping nodejs procps runc strace tmux vim-tiny
    xz-utils zstd
    curl dnsmasq-base iproute2 nginx openssl python3-pip-whl tinyproxy-bin
    curl iproute2 postgresql python3-django python3-psycopg2 python3-websockets
)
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
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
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
