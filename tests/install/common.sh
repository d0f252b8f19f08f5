# shellcheck shell=bash disable=SC2034
# What the checks of installing share. They build the last commit, in a scratch folder outside the checkout.

. tools/setup.sh

checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
few_libraries=-Dlibraries=runtime,cublas,curand

# Shows a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { printf '%s\nFAILED: %s\n' "$output" "$*" >&2 && return 1; }
}

# main_job NAME COMMAND...: COMMAND runs the example under gpushim, on the simulated machine. It must compute the right
# result on the idle one of two GPUs, and print a report with its 100 matrix products.
main_job() {
    local name=$1 output pattern
    shift
    output=$(cd "$scratch" && SIM_GPUS=h100:used=60G:util=90,h100 GPUSHIM_DIR=$scratch/run "$@" 2>&1) || true
    for pattern in ': correct\.' '^gpushim: .*GPU 1' 'cublasSgemm' ' 100 .*cutlass\|cutlass.* 100 '; do
        grep -q "$pattern" <<<"$output" ||
            { printf '%s\nFAILED: %s: no line matches %s\n' "$output" "$name" "$pattern" >&2 && return 1; }
    done
    echo "ok: $name"
}
