# shellcheck shell=bash
# What a GPU needs besides its driver. It is fetched for this user, without root.

: "${root:?source common.sh first}"

# fetch_wheels MAJOR PART FOLDER [SHOWN]: makes FOLDER of that part's packages in cuda-wheels.txt.
fetch_wheels() {
  local wheels work=$3.incomplete status=0
  wheels=$(grep "# $1 $2 " "$root/build-aux/cuda-wheels.txt")
  "$root/build-aux/deps" --pip || return
  echo "Downloading NVIDIA's $2 for CUDA $1 ($(awk '{ mb += $NF } END { print mb }' <<<"$wheels") MB," \
    "under NVIDIA's licence) to ${4:-$3}" >&2
  rm -rf "$work" # of a fetch that was interrupted
  mkdir -p "$work"
  echo "$wheels" >"$work/wheels.txt"
  # Not through /tmp, which is often in RAM.
  TMPDIR=$work PIP_ROOT_USER_ACTION=ignore python3 -m pip install --disable-pip-version-check --no-cache-dir \
    --no-compile --no-deps --no-user --only-binary :all: --require-hashes --requirement "$work/wheels.txt" \
    --target "$work/packages" >&2 && mv -T "$work/packages" "$3" || status=$?
  rm -rf "$work"
  return "$status"
}

# compiler_folder MAJOR: named for its packages, so that a new pin fetches again.
compiler_folder() {
  local pins
  pins=$(grep "# $1 compiler " "$root/build-aux/cuda-wheels.txt" | cksum)
  echo "${XDG_CACHE_HOME:-$HOME/.cache}/graft-build/nvrtc-$1-${pins%% *}"
}

# kernels_suit FOLDER DRIVER ARCHITECTURE: whether that configured build has kernels which the driver
# runs, and machine code for the GPU.
kernels_suit() {
  local version
  version=$(awk '$2 == "GRAFT_CUDA_VERSION" { print $3 }' "$1/build-config.h")
  ((version > 0 && version / 1000 <= $2 / 1000 && ($3 < 100 || version >= 12080)))
}

# configure_for_gpu FOLDER DRIVER ARCHITECTURE: with the toolkit's nvcc if that suits, or else with a
# compiler that is fetched. Fails if the build is left without kernels that suit.
configure_for_gpu() {
  local major=$(($2 >= 13000 ? 13 : 12)) compiler
  compiler=$(compiler_folder "$major")
  if [[ ! -d $compiler ]] && grep -qsF "$compiler" "$1/toolchain.txt"; then
    # It has been deleted. Without a network, the kernels that it made still serve.
    fetch_wheels "$major" compiler "$compiler" || { kernels_suit "$@" && return; } || return
  elif [[ ! -d $compiler ]]; then
    nvrtc="" configure "$1" || exit
    kernels_suit "$@" && return
    echo "There is no CUDA toolkit that suits this system, its driver and its GPU." >&2
    fetch_wheels "$major" compiler "$compiler" || return
  fi
  nvrtc=$compiler configure "$1" || exit
  kernels_suit "$@"
}

# provide_cublas FOLDER DRIVER: unless that build finds a copy, puts one where `doctor --install` would.
provide_cublas() {
  local major=$(($2 >= 13000 ? 13 : 12)) own=${XDG_DATA_HOME:-$HOME/.local/share}/graft/cublas
  [[ $(LC_ALL=C "$1/app/graft-cli" plan --model practice --device cuda 2>&1) == *"doctor --install"* ]] || return 0
  rm -rf "$own/packages"
  fetch_wheels "$major" cuBLAS "$own/packages" "$own" || return
  mv "$own"/packages/*.dist-info/licenses/License.txt "$own/LICENSE"
  mv "$own"/packages/nvidia/*/lib/libcublas{Lt,}.so."$major" "$own"
  rm -rf "$own/packages"
}
