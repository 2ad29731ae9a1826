#!/usr/bin/env bash
# Makes the project's folder, for one provider's model. It asks the provider nothing.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
if (($# != 4)); then
  echo "usage: make.sh FOLDER tinfoil|near URL MODEL" >&2
  exit 2
elif [[ -e $1 ]]; then
  echo "error: $1 exists; name a new folder" >&2
  exit 2
fi
folder=$1 kind=$2 url=$3 model=$4

# The folder gets its name once it is whole, so a run that is cut short can be repeated.
draft=$(mktemp -d -- "${folder%/}.XXXXXX")
trap 'rm -rf -- "$draft"' EXIT
(
  cd -- "$draft"
  # Of the starter project, only the keys are kept.
  anchorite init . >/dev/null
  { read -r broker && read -r owner && read -r signer; } < <(grep -o 'ed25519:[0-9a-f]*' anchorite.toml)
  rm -r tools data
  mkdir tools
  cp -R "$here/records" .
  cp "$here/tools/ask.py" tools

  config=$(sed "s/@broker@/$broker/; s/@owner@/$owner/; s/@signer@/$signer/" "$here/anchorite.toml")
  # These can hold characters that are special to sed.
  config=${config/@kind@/"$kind"}
  config=${config/@url@/"$url"}
  printf '%s\n' "${config/@model@/"$model"}" >anchorite.toml

  anchorite tool add ask tools/ask.py --allow fs.read=records --allow tool.invoke=private >/dev/null
  # To ask a model with no person, a tool needs the level tested.
  cat "$here/tools/ask.cases.toml" >>tools/ask.toml
  anchorite tool sign ask --level tested
  cat "$here/rules.toml" >>anchorite.toml
)
mv -T -- "$draft" "$folder"
trap - EXIT
