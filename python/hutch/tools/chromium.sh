# shellcheck shell=sh
# Fills $PREFIX with Debian's headless Chromium, its libraries, their loader and some fonts, so that
# it runs from any path on any image. Runs in the installer's sandbox, and installs nothing there.

if ! grep -qs '^ID=debian$' /etc/os-release; then
    echo "at the confined level, only a Debian machine can download Debian's Chromium"
    exit 1
fi
cd "$(mktemp -d)" || exit
mkdir -p lists/partial
# To apt nothing is installed, so the plan has every library.
: >status
cat >apt.conf <<END
Dir::State "$PWD";
Dir::State::status "$PWD/status";
Dir::Cache "$PWD";
Acquire::Languages "none";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
END
# One of the machine's other sources may fail. If Debian's does, so does the next step.
apt-get -qq -c apt.conf update || true
apt-get -qq -c apt.conf --simulate install chromium-headless-shell libatomic1 libstdc++6 \
    p11-kit-modules fonts-dejavu-core fonts-liberation fonts-noto-color-emoji \
    fonts-wqy-microhei >plan
# These bring the drivers of graphics cards, which are as large as the rest, and are never loaded.
awk '$1 == "Inst" && $2 !~ /mesa|llvm|libz3/ { print $2 }' plan |
    xargs apt-get -qq -c apt.conf download
for package in *.deb; do
    dpkg-deb --extract "$package" tree
done

# Chromium looks for its data beside /proc/self/exe, which is the loader: so all is in one folder.
rm -f tree/usr/lib/chromium/libVk* tree/usr/lib/chromium/chrome_crashpad_handler
mv tree/usr/lib/chromium/* tree/usr/share/fonts "$PREFIX"
find tree -type f -name 'ld-linux-*' -exec cp {} "$PREFIX/ld.so" \;
# In place of NSS's list of authorities, one that reads the image's /etc/ssl/certs.
find tree -type f -name p11-kit-trust.so -exec cp {} "$PREFIX/libnssckbi.so" \;
# NSS loads the first two when it needs them. The others are for Playwright's Node.
for name in libsoftokn3.so libfreeblpriv3.so libatomic.so.1 libdl.so.2 libpthread.so.0 librt.so.1 \
    libstdc++.so.6; do
    cp "$(find tree -name "$name" -print -quit)" "$PREFIX"
done
folders=$(find "$PWD/tree" -type d \( -name '*-linux-gnu' -o -name pulseaudio \) -printf %p:)
for program in "$PREFIX/chromium-headless-shell" "$PREFIX"/lib*.so; do
    "$PREFIX/ld.so" --library-path "$PREFIX:${folders%:}" --list "$program"
done >needed
grep -o "$PWD/tree/[^ ]*" needed | sort -u | xargs cp -t "$PREFIX"

mkdir "$PREFIX/font-rules"
for rules in 30-metric-aliases 45-generic 45-latin 49-sansserif 60-generic 60-latin; do
    cp "tree/usr/share/fontconfig/conf.avail/$rules.conf" "$PREFIX/font-rules"
done
cat >"$PREFIX/fonts.conf" <<'END'
<fontconfig>
  <dir prefix="relative">fonts</dir>
  <dir>/usr/share/fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
  <include>font-rules</include>
</fontconfig>
END

# Chromium's own sandbox needs namespaces that hutch's forbids. Without the zygote, each of its
# processes starts through this script.
cat >"$PREFIX/chromium" <<'END'
#!/bin/sh
here=${0%/*}
export FONTCONFIG_PATH="$here"
exec "$here/ld.so" --library-path "$here" "$here/chromium-headless-shell" "$@" \
    --browser-subprocess-path="$0" --no-sandbox --no-zygote --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync
END
cat >"$PREFIX/node" <<'END'
#!/bin/sh
exec "${0%/*}/ld.so" --library-path "${0%/*}" "$HUTCH_NODE" "$@"
END
chmod +x "$PREFIX/chromium" "$PREFIX/node"
"$PREFIX/chromium" --version
