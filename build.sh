#!/usr/bin/env bash
# Builds the wheel for one target, or only the libraries of some operators.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")"

target_rows() { grep '^[a-z]' cmake/targets.txt; }
target_names() { target_rows | cut -d ' ' -f 1; }

# One line for each operator: its name, then that of the library that holds it.
operator_rows() {
  local list operator
  for list in ops/*/*/CMakeLists.txt; do
    for operator in $(sed -n 's/^tegula_add_op(OPERATORS \([a-z0-9_ ]*\).*/\1/p' "$list"); do
      echo "$operator tegula_$(basename "$(dirname "$list")")"
    done
  done | sort
}
operator_names() { operator_rows | cut -d ' ' -f 1; }

as_list() { paste -s -d ',' | sed 's/,/, /g'; }

refuse() {
  echo "build.sh: $1" >&2
  exit 2
}

print_help() {
  cat <<END
Usage: ./build.sh [--soc=NAME] [--ops=a,b] [--kernels=a,b]

Builds one py3-none wheel in dist/.

  --soc=NAME     The target, in any letter case. Default: the variable SOC, or else cpu.
  --ops=a,b      Rebuild only the libraries that hold these operators, and make no wheel.
  --kernels=a,b  Keep only the GEMM instances whose names hold one of these substrings or globs.
  -h, --help     Show this help.

Targets:
$(target_rows | sed 's/^/  /')

Operators:
$(operator_names | sed 's/^/  /')
END
}

choose_target() { # NAME REASON
  target=${1,,}
  reason=$2
}

choose_operators() { # a,b
  local operator library
  while IFS= read -r operator; do
    library=$(operator_rows | awk -v name="$operator" '$1 == name { print $2 }')
    [[ $library ]] || refuse "unknown operator '$operator'. The operators are: $(operator_names | as_list)"
    [[ " ${libraries[*]} " == *" $library "* ]] || libraries+=("$library")
  done <<<"${1//,/$'\n'}"
}

build_libraries() {
  cmake -B "$folder" -G Ninja --log-level=WARNING -DPython_EXECUTABLE="$PWD/.venv/bin/python" "${defines[@]/#/-D}"
  cmake --build "$folder" --target "${libraries[@]}"
  echo
  printf "Built $folder/lib/lib%s.so\n" "${libraries[@]}"
  echo "An installed copy is now stale. To refresh"
  echo "  the one in .venv:  make install"
  echo "  any other:         ./build.sh --soc=$target && pip install --force-reinstall --no-deps dist/tegula-*.whl"
}

build_wheel() {
  rm -f dist/tegula-*.whl
  python -m pip wheel --disable-pip-version-check --no-build-isolation --no-deps --wheel-dir dist . \
    -Cbuild-dir="$folder" "${defines[@]/#/-Ccmake.define.}"
  local wheel=("$PWD"/dist/tegula-*.whl)
  printf '\nBuilt %s\nInstall it with: pip install %q\n' "${wheel[0]}" "${wheel[0]}"
}

libraries=()
kernels=
choose_target cpu "the default"
[[ -z ${SOC:-} ]] || choose_target "$SOC" "from the variable SOC"

while (($#)); do
  case $1 in
    -h | --help) print_help && exit ;;
    --soc=*) choose_target "${1#*=}" "from --soc" ;;
    --ops=*) choose_operators "${1#*=}" ;;
    --kernels=) refuse "--kernels needs a name, such as --kernels=basic_matmul" ;;
    --kernels=*) kernels=${kernels:+$kernels,}${1#*=} ;;
    --soc | --ops | --kernels) set -- "$1" "$1=${2:-}" "${@:3}" ;;
    *) refuse "unknown flag '$1'. The flags are: --soc=NAME, --ops=a,b, --kernels=a,b, -h, --help" ;;
  esac
  shift
done

[[ $(target_names | grep -Fx -- "$target") == "$target" && $target ]] ||
  refuse "unknown target '$target' ($reason). The targets are: $(target_names | as_list)"
if [[ $kernels ]]; then
  complaint=$("${PYTHON:-python3}" -B src/gemm/generator "--target=$target" "--kernels=$kernels" 2>&1) || refuse "$complaint"
fi
folder=build/$target
defines=("TEGULA_SOC=$target" "TEGULA_WERROR=${WERROR:-ON}" "TEGULA_GEMM_KERNELS=$kernels")
echo "Target: $target ($reason), built in $folder"

make --silent .venv/build.group
PATH=$PWD/.venv/bin:$PATH
if ((${#libraries[@]})); then build_libraries; else build_wheel; fi
