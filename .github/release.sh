#!/usr/bin/env bash
# release.sh OUT ARCHIVE SAME_ARCHIVE: makes the folder OUT, with all that a release publishes.
# SIGN holds options for `cosign sign-blob`, and SIGNER those with which `anchorite` checks the signatures.
set -euo pipefail
out=$(realpath "$1")
archive=$(realpath "$2")
cmp "$archive" "$3"
read -ra sign_options <<<"${SIGN:-}"
read -ra signed_by <<<"${SIGNER:?}"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/prefix" "$work/out"
tar --extract --file "$archive" --directory "$work/prefix" --strip-components=1
PATH=$work/prefix/bin:$PATH
cp "$archive" "$work/out"
cd "$work"

sign() {
  cosign sign-blob --yes "${sign_options[@]}" --bundle "$2" "$1"
}

# Pins belong to a project. This one is a reference for reproducing: nobody keeps its keys.
anchorite init reference
rm -r reference/.anchorite
for image in snp-milan snp-genoa snp-turin tdx; do
  tee=${image%-*}
  options=(--tee "$tee")
  [[ $tee == tdx ]] || options+=(--cpu "EPYC-${image#*-}")
  (cd reference && anchorite build "${options[@]}")
  built=reference/build/$image
  sign "$built/manifest.json" "$built/bundle.json"
  anchorite measure "$built/oci" --bundle "$built/bundle.json" "${signed_by[@]}" --add-to "out/pins-$tee.json"
  rm "$built/anchorite.efi" "$built/firmware.fd"
done
tar --create --gzip --file out/reference.tar.gz reference

(cd out && sha256sum -- *) >SHA256SUMS
sign SHA256SUMS out/SHA256SUMS.sigstore.json
anchorite evidence sigstore --bundle out/SHA256SUMS.sigstore.json "${signed_by[@]}" \
  --digest "sha256:$(sha256sum SHA256SUMS | cut -c -64)"
mv SHA256SUMS out
mv --no-target-directory out "$out"
