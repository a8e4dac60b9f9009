# shellcheck shell=bash
# Finds a conda package manager, or downloads one.

: "${troupe_cache:?}"
troupe_micromamba_version=2.3.3-0
troupe_micromamba_linux_64_sha256=9496f94a8b78c536573c93d946ec9bba74bd9ff79ee55aaa4b546e30db8f511b

# download URL FILE
download() {
  if command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --connect-timeout 30 --max-time 900 \
      --output "$2" "$1"
  elif command -v wget >/dev/null; then
    wget --no-verbose --timeout 30 --tries 2 --output-document "$2" "$1"
  else
    die "downloading micromamba needs curl or wget"
  fi || die "could not download $1. Put micromamba, mamba or conda on PATH, or try again."
}

# Leaves a verified micromamba at the given path, or nothing.
install_micromamba() (
  local releases=https://github.com/mamba-org/micromamba-releases/releases/download
  local destination=$1 platform url expected actual
  platform=$(conda_platform) || exit
  url=${TROUPE_MICROMAMBA_URL:-$releases}
  url=${url%/}/$troupe_micromamba_version/micromamba-$platform

  say "no micromamba, mamba or conda on PATH: downloading $url"
  mkdir -p -- "${destination%/*}" || exit
  troupe_scratch=$(mktemp -d -- "$destination.XXXXXX") || exit
  trap 'rm -rf -- "$troupe_scratch"' EXIT
  download "$url" "$troupe_scratch/micromamba"
  if [[ $platform == linux-64 ]]; then
    expected=$troupe_micromamba_linux_64_sha256
  else
    download "$url.sha256" "$troupe_scratch/sha256"
    read -r expected _ <"$troupe_scratch/sha256" || true # The file may lack a final newline.
  fi
  actual=$(sha256_of "$troupe_scratch/micromamba") || exit
  [[ $actual == "$expected" ]] ||
    die "the download's SHA-256 is $actual, not $expected; nothing was installed"
  chmod +x "$troupe_scratch/micromamba" && mv -- "$troupe_scratch/micromamba" "$destination" || exit
  say "verified its SHA-256, and installed it as $destination"
)

# Prints the path of the manager to use.
find_manager() {
  local name downloaded=$troupe_cache/bin/micromamba-$troupe_micromamba_version/micromamba
  for name in micromamba mamba conda; do
    type -P "$name" && return
  done
  [[ -x $downloaded ]] || install_micromamba "$downloaded" || return
  echo "$downloaded"
}
