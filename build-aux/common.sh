# shellcheck shell=bash
# What the scripts in this folder share.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${GRAFT_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/graft-tests}

# The compilers that a build would use. Ninja does not notice when these change.
describe_toolchain() {
  local nvcc
  nvcc=$(PATH=$PATH:/usr/local/cuda/bin:/opt/cuda/bin command -v nvcc) && nvcc+=" $(nvcc_release "$nvcc")"
  echo "$("${CC:-cc}" -dumpversion) ${nvrtc:-$nvcc} ${cutlass-} ${NVCC_PREPEND_FLAGS-}"
}

# set_up FOLDER MESON OPTION…: says nothing unless it fails. Why there are no kernels goes to a file.
set_up() {
  local log
  log=$(meson setup "$1" "$root" "${@:2}" 2>&1) || { echo "$log" >&2 && return 1; }
  sed -n '/WARNING: This build has no CUDA/,/^Configuring/ { s/.*WARNING: //; /^Configuring/!p }' <<<"$log" |
    sed 8q >"$1/cuda-problem.txt"
}

# configure FOLDER [MESON OPTION…]: once, and afresh when the toolchain has changed. The variables
# nvrtc and cutlass may name the folders of that compiler and those headers.
configure() {
  local toolchain again=()
  toolchain=$(describe_toolchain)
  if [[ -f $1/build.ninja && $(cat "$1/toolchain.txt" 2>/dev/null) == "$toolchain" ]]; then
    grep -qs "compiler fails" "$1/cuda-problem.txt" || return 0
    again=(--reconfigure) # the cause may have been mended
  elif [[ -f $1/meson-private/coredata.dat ]]; then
    again=(--wipe)
  fi
  set_up "$@" "${again[@]}" "-Dnvrtc=${nvrtc-}" "-Dcutlass=${cutlass-}" &&
    echo "$toolchain" >"$1/toolchain.txt"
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

# fetch_wheels MAJOR PART FOLDER [SHOWN]: makes FOLDER of that part's packages in cuda-wheels.txt.
fetch_wheels() {
  local wheels work=$3.incomplete status=0
  wheels=$(grep "# $1 $2 " "$root/build-aux/cuda-wheels.txt")
  "$root/build-aux/deps" --pip || return
  echo "Downloading NVIDIA's $2 ($(awk '{ mb += $NF } END { print mb }' <<<"$wheels") MB," \
    "under its own licence) to ${4:-$3}" >&2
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

# wheels_folder MAJOR PART: named for its packages, so that a new pin fetches again.
wheels_folder() {
  local pins
  pins=$(grep "# $1 $2 " "$root/build-aux/cuda-wheels.txt" | cksum)
  echo "${XDG_CACHE_HOME:-$HOME/.cache}/graft-build/${2,,}-${pins%% *}"
}

# Fetches CUTLASS once, and has later builds use its headers.
use_cutlass() {
  local folder
  folder=$(wheels_folder any CUTLASS)
  [[ -d $folder ]] || fetch_wheels any CUTLASS "$folder" || return
  cutlass=$folder/cutlass_library/source/include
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
