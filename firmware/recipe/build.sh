#!/bin/sh
# Builds both firmwares from the edk2 archive named by $1, in the current folder, which must be
# empty. Leaves snp.fd and tdx.fd there. Lines that start with "step: " report progress.
set -eu
umask 022
recipe=$(dirname "$(readlink -f "$0")")
jobs=$(nproc)

export LC_ALL=C TZ=UTC SOURCE_DATE_EPOCH=0 PYTHONHASHSEED=0 PYTHON_COMMAND=python3
export WORKSPACE="$PWD" EDK_TOOLS_PATH="$PWD/BaseTools" CONF_PATH="$PWD/Conf"
export PATH="$EDK_TOOLS_PATH/BinWrappers/PosixLike:$PATH"

echo "step: unpacking and patching edk2"
tar --extract --file "$1" --strip-components=1 --no-same-owner --no-same-permissions
for patch in "$recipe"/patches/*.patch; do
    # The source has CRLF line ends, and the patches do not.
    sed -n 's|^+++ b/||p' "$patch" | xargs sed -i 's/\r$//'
    patch --strip=1 --fuzz=0 --input "$patch"
done
cp -R "$recipe/AnchoritePkg" .
mv AnchoritePkg/Sha2Lib.inf CryptoPkg/Library/
for name in build_rule target tools_def; do
    cp "BaseTools/Conf/$name.template" "Conf/$name.txt"
done

echo "step: compiling the edk2 build tools"
mkdir -p BaseTools/Source/C/bin BaseTools/Source/C/libs
for tool in Common GenFfs GenFv GenFw GenSec LzmaCompress; do
    make -j "$jobs" -C "BaseTools/Source/C/$tool" HOST_ARCH=X64 EXTRA_OPTFLAGS=-Wno-error
done

# Builds $1.fd from the upstream platform $2, whose output folder is Build/$3.
firmware() {
    echo "step: compiling the $1 firmware"
    # Upstream's libraries and settings, with our list of modules.
    sed -i -e '/^\[Components\]/,$d' \
        -e 's#^\( *BaseCryptLib|\).*#\1CryptoPkg/Library/Sha2Lib.inf#' "$2.dsc"
    cat AnchoritePkg/common.dsc "AnchoritePkg/$1.dsc" >>"$2.dsc"
    # Upstream's flash layout, less every module that is not on that list.
    awk 'NR == FNR { listed[$1]; next } $1 != "INF" || $NF in listed' "$2.dsc" "$2.fdf" >kept.fdf
    mv kept.fdf "$2.fdf"
    build -n "$jobs" -a X64 -t GCCNOLTO -b RELEASE -D FD_SIZE_1MB -D BUILD_SHELL=FALSE -p "$2.dsc"
    cp "Build/$3/RELEASE_GCCNOLTO/FV/OVMF.fd" "$1.fd"
}

firmware snp OvmfPkg/AmdSev/AmdSevX64 AmdSev
firmware tdx OvmfPkg/IntelTdx/IntelTdxX64 IntelTdx
