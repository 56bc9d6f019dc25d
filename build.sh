#!/usr/bin/env bash
# Builds the wheel for one target, or only the libraries of some operators.
set -euo pipefail
caller=$PWD
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")"

target_rows() { grep '^[a-z]' cmake/targets.txt; }
target_names() { target_rows | cut -d ' ' -f 1; }

listed() { # FILE KEYWORD
  tr '\n' ' ' <"$1" | sed -n "s/.*[( ]$2 \([a-z0-9_ ]*\).*/\1\n/p"
}

# One line for each operator: its name, then that of the library that holds it.
operator_rows() {
  local list operator
  for list in ops/*/*/CMakeLists.txt; do
    for operator in $(listed "$list" OPERATORS); do
      echo "$operator tegula_$(basename "$(dirname "$list")")"
    done
  done | sort
}
operator_names() { operator_rows | cut -d ' ' -f 1; }

# For a name of ops-multimodal-fusion: its operator or "-", and "ascend" if only a chip uses that.
route_of() {
  name=$1 awk '/^[a-z]/ && $1 == ENVIRON["name"] { print $2, $3 }' python/tegula/compat/ops_multimodal_fusion/routes.txt
}

# 2201 or 3510 for an Ascend chip, and nothing for another target.
architecture_of() { target_rows | sed -n "s/^$1 .*dav-\([0-9]*\).*/\1/p"; }

operators_of() { # ARCHITECTURE
  local list
  for list in ops/*/*/CMakeLists.txt; do
    if grep -qw ASCEND_ALL "$list"; then listed "$list" OPERATORS; else listed "$list" ASCEND; fi
    [[ $1 == 3510 ]] || listed "$list" ASCEND_A2A3
  done | xargs -n 1 | sort
}

as_list() { paste -s -d ',' | sed 's/,/, /g'; }

refuse() {
  echo "build.sh: $1" >&2
  exit 2
}

print_help() {
  cat <<END
Usage: ./build.sh [--soc=NAME] [--sim] [--ops=a,b] [--kernels=a,b]

Builds one py3-none wheel in dist/.

  --soc=NAME     The target, in any letter case, or a model of a chip, such as Ascend910B4.
                 Default: the variable SOC, SOC_VERSION or CATLASS_ARCH, or else cpu.
  --sim          Build a chip's kernels for the simulator, which needs no toolkit.
  --ops=a,b      Rebuild only the libraries that hold these operators, and make no wheel.
                 The names of ops-multimodal-fusion are accepted too.
  --kernels=a,b  Keep only the GEMM instances whose names hold one of these substrings or globs.
                 Default: the variable CATLASS_LIBRARY_KERNELS.
  -h, --help     Show this help.

Without --sim, a chip needs torch_npu, and the CANN toolkit in ASCEND_HOME_PATH or ASCEND_CANN_PACKAGE_PATH.
BASE_MODE=MEMORY or REGISTER overrides its base mode, and PTO_LIB_PATH names a copy of pto-isa to use.
Such a build has never run on hardware.

Targets:
$(target_rows | sed 's/^/  /')

Operators:
$(operator_names | sed 's/^/  /')
END
}

choose_target() { # NAME REASON
  target=${1,,}
  reason=$2
  case $target in
    ascend910b[1-4] | ascend910b[1-4][!0-9]*) target=ascend910b ;;
    ascend910_93*) target=ascend910_93 ;;
    ascend950*) target=ascend950 ;;
  esac
}

# CATLASS's build takes an architecture, and 2201 if it is given only a filter.
choose_catlass_target() {
  case ${CATLASS_ARCH:-2201} in
    2201) choose_target ascend910b "from the variable $1" ;;
    3510) choose_target ascend950 "from the variable $1" ;;
    *) refuse "CATLASS_ARCH must be 2201 or 3510, got '$CATLASS_ARCH'" ;;
  esac
}

find_toolkit() {
  local advice="--sim builds the same kernels for the simulator, and needs no toolkit." folder variable=ASCEND_HOME_PATH
  [[ ${ASCEND_HOME_PATH:-} ]] || variable=ASCEND_CANN_PACKAGE_PATH
  toolkit=${!variable:-}
  [[ $toolkit ]] ||
    refuse "$target needs the CANN toolkit, and neither ASCEND_HOME_PATH nor ASCEND_CANN_PACKAGE_PATH is set. $advice"
  toolkit=$(from_caller "$toolkit")
  for folder in bin compiler/ccec_compiler/bin tools/bisheng_compiler/bin tools/ccec_compiler/bin ""; do
    [[ $folder ]] || refuse "there is no bisheng in '$toolkit', which $variable names. $advice"
    [[ ! -x $toolkit/$folder/bisheng ]] || break
  done
  pto=${PTO_LIB_PATH:+$(from_caller "$PTO_LIB_PATH")}
  [[ -f ${pto:-$toolkit}/include/pto/pto-inst.hpp ]] ||
    refuse "'${pto:-$toolkit}' has no include/pto/pto-inst.hpp. Set PTO_LIB_PATH to a copy of pto-isa. $advice"
}

from_caller() { if [[ $1 == /* ]]; then echo "$1"; else echo "$caller/$1"; fi; }

configure_chip() {
  local operator base_mode=${BASE_MODE:-} toolkit="" pto=""
  [[ ${CATLASS_ARCH:-$architecture} == "$architecture" ]] ||
    refuse "CATLASS_ARCH is '$CATLASS_ARCH', but $target ($reason) is $architecture"
  [[ ${base_mode^^} =~ ^(MEMORY|REGISTER|)$ ]] || refuse "BASE_MODE must be MEMORY or REGISTER, got '$base_mode'"
  for operator in "${operators[@]}"; do
    has_chip_kernel "$operator" ||
      refuse "$operator has no kernel for $target. These have: $(operators_of "$architecture" | as_list)"
  done
  if [[ $sim == ON ]]; then
    folder+=-sim
    tag=${target}_sim
  else
    find_toolkit
    tag=$target
  fi
  defines+=("TEGULA_SIM=$sim" "TEGULA_ASCEND_TOOLKIT=$toolkit" "TEGULA_PTO_ISA=$pto" "TEGULA_BASE_MODE=${base_mode^^}")
}

has_chip_kernel() { [[ $(operators_of "$architecture" | grep -Fx -- "$1") ]]; }

choose_operator() { # NAME
  local operator where library
  read -r operator where <<<"$(route_of "$1")"
  if [[ $operator == - || ($where == ascend && -z $architecture) ]]; then
    echo "$1 runs on PyTorch's kernel, and needs no build."
    return
  elif [[ $operator && $architecture ]] && ! has_chip_kernel "$operator"; then
    echo "$1 has no kernel for $target, and needs no build there."
    return
  fi
  operator=${operator:-$1}
  library=$(operator_rows | awk -v name="$operator" '$1 == name { print $2 }')
  [[ $library ]] || refuse "unknown operator '$1'. The operators are: $(operator_names | as_list)"
  operators+=("$operator")
  [[ " ${libraries[*]} " == *" $library "* ]] || libraries+=("$library")
}

build_libraries() {
  cmake -B "$folder" -G Ninja --log-level=WARNING -DPython_EXECUTABLE="$PWD/.venv/bin/python" "${defines[@]/#/-D}"
  cmake --build "$folder" --target "${libraries[@]}"
  echo
  printf "Built $folder/lib/lib%s.so\n" "${libraries[@]}"
  echo "An installed copy is now stale. To refresh"
  [[ $architecture ]] || echo "  the one in .venv:  make install"
  echo "  any other:         ./build.sh --soc=$target$([[ $sim == OFF ]] || echo ' --sim') && pip install --force-reinstall --no-deps dist/tegula-*.whl"
}

build_wheel() {
  rm -f dist/tegula-*.whl
  python -m pip wheel --disable-pip-version-check --no-build-isolation --no-deps --wheel-dir dist . \
    -Cbuild-dir="$folder" ${tag:+"-Cwheel.build-tag=0_$tag"} "${defines[@]/#/-Ccmake.define.}"
  local wheel=("$PWD"/dist/tegula-*.whl)
  printf '\nBuilt %s\nInstall it with: pip install %q\n' "${wheel[0]}" "${wheel[0]}"
}

names=()
libraries=()
operators=()
kernels=
sim=OFF
tag=
choose_target cpu "the default"
# A setting that was meant for another project's Ascend build must not quietly give a CPU wheel.
[[ -z ${CATLASS_LIBRARY_KERNELS:-} ]] || choose_catlass_target CATLASS_LIBRARY_KERNELS
[[ -z ${CATLASS_ARCH:-} ]] || choose_catlass_target CATLASS_ARCH
[[ -z ${SOC_VERSION:-} ]] || choose_target "$SOC_VERSION" "from the variable SOC_VERSION"
[[ -z ${SOC:-} ]] || choose_target "$SOC" "from the variable SOC"

while (($#)); do
  case $1 in
    -h | --help) print_help && exit ;;
    --soc=*) choose_target "${1#*=}" "from --soc" ;;
    --sim) sim=ON ;;
    --ops=*) readarray -t -O "${#names[@]}" names < <(tr , '\n' <<<"${1#*=}") ;;
    --kernels=) refuse "--kernels needs a name, such as --kernels=basic_matmul" ;;
    --kernels=*) kernels=${kernels:+$kernels,}${1#*=} ;;
    --soc | --ops | --kernels) set -- "$1" "$1=${2:-}" "${@:3}" ;;
    *) refuse "unknown flag '$1'. The flags are: --soc=NAME, --sim, --ops=a,b, --kernels=a,b, -h, --help" ;;
  esac
  shift
done

[[ $(target_names | grep -Fx -- "$target") == "$target" && $target ]] ||
  refuse "unknown target '$target' ($reason). The targets are: $(target_names | as_list)"
architecture=$(architecture_of "$target")
[[ $architecture || $sim == OFF ]] || refuse "--sim needs an Ascend chip, and the target is $target ($reason)"
for name in "${names[@]}"; do choose_operator "$name"; done
((${#names[@]} == 0 || ${#libraries[@]} > 0)) || exit 0
[[ $kernels || -z $architecture ]] || kernels=${CATLASS_LIBRARY_KERNELS:-}
if [[ $kernels ]]; then
  complaint=$("${PYTHON:-python3}" -B src/gemm/generator "--target=$target" "--kernels=$kernels" 2>&1) || refuse "$complaint"
fi
folder=build/$target
defines=("TEGULA_SOC=$target" "TEGULA_WERROR=${WERROR:-ON}" "TEGULA_GEMM_KERNELS=$kernels")
[[ -z $architecture ]] || configure_chip
echo "Target: $target ($reason), built in $folder"
[[ -z $architecture || $sim == ON ]] || echo "This build has never run on hardware."

make --silent .venv/build.group
PATH=$PWD/.venv/bin:$PATH
if [[ $architecture && $sim == OFF ]] && ! python -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("torch_npu"))'; then
  refuse "$target needs torch_npu, and the release of torch that it asks for, in .venv: .venv/bin/pip install torch-npu"
fi
if ((${#libraries[@]})); then build_libraries; else build_wheel; fi
