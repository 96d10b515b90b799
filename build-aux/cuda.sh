# shellcheck shell=bash
# What a GPU needs besides its driver. It is fetched for this user, without root.

: "${root:?source common.sh first}"

# configured_folder FOLDER OPTION: what that build has for the option, if it still exists.
configured_folder() {
  local value
  value=$(sed -n "s/^$2 = //p" "$1/meson-private/cmd_line.txt" 2>/dev/null) || true
  [[ ! -d $value ]] || echo "$value"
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
  compiler=$(wheels_folder "$major" compiler)
  use_cutlass || echo "Without CUTLASS, training is slower. Start build-aux/run again to retry." >&2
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
