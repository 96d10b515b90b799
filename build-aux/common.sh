# shellcheck shell=bash
# What the scripts in this folder share.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${GRAFT_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/graft-tests}

# The compilers that a build would use. Ninja does not notice when these change.
describe_toolchain() {
  local nvcc
  nvcc=$(PATH=$PATH:/usr/local/cuda/bin:/opt/cuda/bin command -v nvcc) && nvcc+=" $(nvcc_release "$nvcc")"
  echo "$("${CC:-cc}" -dumpversion) ${nvrtc:-$nvcc} ${NVCC_PREPEND_FLAGS-}"
}

# set_up FOLDER MESON OPTION…: says nothing unless it fails. Why there are no kernels goes to a file.
set_up() {
  local log
  log=$(meson setup "$1" "$root" "${@:2}" 2>&1) || { echo "$log" >&2 && return 1; }
  sed -n '/WARNING: This build has no CUDA/,/^Configuring/ { s/.*WARNING: //; /^Configuring/!p }' <<<"$log" |
    sed 8q >"$1/cuda-problem.txt"
}

# configure FOLDER [MESON OPTION…]: once, and afresh when the toolchain has changed. The variable
# nvrtc may name a folder with that compiler.
configure() {
  local toolchain again=()
  toolchain=$(describe_toolchain)
  if [[ -f $1/build.ninja && $(cat "$1/toolchain.txt" 2>/dev/null) == "$toolchain" ]]; then
    grep -qs "compiler fails" "$1/cuda-problem.txt" || return 0
    again=(--reconfigure) # the cause may have been mended
  elif [[ -f $1/meson-private/coredata.dat ]]; then
    again=(--wipe)
  fi
  set_up "$@" "${again[@]}" "-Dnvrtc=${nvrtc-}" && echo "$toolchain" >"$1/toolchain.txt"
}

compile() {
  local log
  log=$(ninja -C "$1" 2>&1) || { echo "$log" >&2 && return 1; }
}

# build FOLDER [MESON OPTION…]: says nothing unless it fails.
build() {
  configure "$@" && compile "$1"
}

# build_simulator FOLDER [MESON OPTION…]
build_simulator() {
  [[ -f $1/build.ninja ]] || root=$root/tests/simulator set_up "$@" || return
  compile "$1"
}

# Puts the pinned Python packages of the outside reference on the PATH.
use_reference() {
  local wanted=$root/tests/requirements.txt
  if ! cmp --silent "$wanted" "$tools/venv/requirements.txt"; then
    echo "Installing the reference packages (about 5 GB) in $tools/venv" >&2
    python3 -m venv "$tools/venv"
    "$tools/venv/bin/pip" install --quiet --no-compile --requirement "$wanted"
    cp "$wanted" "$tools/venv/requirements.txt"
  fi
  export PATH=$tools/venv/bin:$PATH PYTHONPATH=$root/tests TRANSFORMERS_VERBOSITY=error
  # Modules are compiled as they are first used. Unless that is kept, each import of PyTorch pays for it.
  unset PYTHONDONTWRITEBYTECODE
}

# Prints the folder of CuTe's headers. The package's Python, and what that needs, is of no use here.
cutlass_headers() {
  local version=4.2.0.0
  local folder=$tools/cutlass-$version
  [[ -d $folder/cutlass_library ]] ||
    pip install --quiet --no-deps --no-compile --target "$folder" "nvidia-cutlass==$version" >&2 ||
    return
  echo "$folder/cutlass_library/source/include"
}

# nvcc_release NVCC: such as 12.8.
nvcc_release() {
  "$1" --version 2>/dev/null | sed -n 's/.*release \([0-9.]*\),.*/\1/p'
}

# Puts nvcc on the PATH, from where the build would take it. Fails unless it can build the kernels.
use_nvcc() {
  export PATH=$PATH:/usr/local/cuda/bin:/opt/cuda/bin
  [[ $(nvcc_release nvcc) =~ ^(1[2-9]|[2-9][0-9])\. ]]
}
