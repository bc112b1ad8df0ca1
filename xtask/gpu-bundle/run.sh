#!/bin/sh
# Checks and times the CUDA backends on this machine's GPU.
set -u

usage() {
    cat <<'END'
usage: sh run.sh [--emulated] [--op GLOB] [--seconds N] [RESULTS]

  RESULTS      a new or empty folder [default: results]
  --op GLOB    only these ops
  --seconds N  stop whatever has not finished, so as to end in about this time [default: 450]
  --emulated   rehearse with no GPU: cuda-emulated, torch and Triton's interpreter, and only the
               large shapes of the quick level

PYTHON names the Python that has torch 2.11.0, Triton and NumPy [default: python3].
Exit code: 0 if everything passed, 1 if something failed, 2 if something could not be checked.
END
}

refuse() {
    echo "error: $1" >&2
    exit 2
}

kernels=cuda peer=torch-cuda large=full ops='*' seconds=450 results=results
while [ $# -gt 0 ]; do
    case $1 in
    --emulated) kernels=cuda-emulated peer=torch large=quick && export TRITON_INTERPRET=1 ;;
    --op) ops=${2-} && [ -n "$ops" ] && shift || refuse "--op needs a glob" ;;
    --seconds) seconds=${2-} && [ -n "$seconds" ] && shift || refuse "--seconds needs a number" ;;
    -h | --help) usage && exit ;;
    -*) usage >&2 && refuse "unknown option $1" ;;
    *) results=$1 ;;
    esac
    shift
done
case $seconds in 0* | *[!0-9]*) refuse "--seconds: expected a positive number, found $seconds" ;; esac
began=$(date +%s)

bundle=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd) || exit 2
bitexact=$bundle/bitexact
# Some ways of copying a folder lose the permissions.
[ -x "$bitexact" ] && [ -x "$bitexact-torch" ] || chmod +x "$bitexact" "$bitexact-torch"
"$bitexact" --version >/dev/null || refuse "$bitexact does not start on this machine"
command -v timeout >/dev/null || refuse "the timeout command is missing"

# The steps run in the results folder, where a relative path would lead nowhere.
python=${PYTHON:-python3}
case $python in /*) ;; */*) python=$PWD/$python ;; esac

# The folders of this machine's torch and of the NVIDIA wheels that it needs.
libraries=$("$python" - <<'END'
import glob, importlib.metadata, importlib.util, os, sys

torch = importlib.util.find_spec("torch")
found = importlib.metadata.version("torch") if torch else "none"
if found.split("+")[0] != "2.11.0":
    sys.exit(f"note: expected torch 2.11.0 in {sys.executable}, found {found}")
folders = [os.path.join(os.path.dirname(torch.origin), "lib")]
for site in filter(None, sys.path):
    folders += sorted(glob.glob(os.path.join(glob.escape(site), "nvidia", "*", "lib")))
print(":".join(folders))
END
) && export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"

mkdir -p -- "$results" && cd -- "$results" || exit 2
[ -z "$(ls -A)" ] || refuse "$results: expected a new or empty folder"

say() {
    printf '%s\n' "$*" | tee -a log.txt
}

verdict=0
unchecked() {
    [ "$verdict" = 1 ] || verdict=2
}

# start NAME PERCENT ARGUMENTS...: runs bitexact in the background, until that much of the time is gone.
# After one interrupt, bitexact still writes its report. Without --foreground it would get two.
start() {
    name=$1 left=$((began + seconds * $2 / 100 - $(date +%s)))
    shift 2
    printf '\n$ bitexact %s\n' "$*" >".$name.log"
    if [ "$left" -gt 0 ]; then
        timeout --foreground --signal=INT --kill-after=10 "$left" "$bitexact" "$@" \
            >>".$name.log" 2>&1 &
        echo $! >".$name.pid"
    fi
}

# finish NAME: waits for a step, if there is one, and logs its output. Its status is left in $code.
finish() {
    code=2
    [ -f ".$1.log" ] || return 0
    if [ -f ".$1.pid" ]; then
        wait "$(cat ".$1.pid")"
        code=$?
    else
        code=unstarted
    fi
    tee -a log.txt <".$1.log"
    rm -f ".$1.log" ".$1.pid"
    case $code in
    0) ;;
    1) verdict=1 ;;
    2) unchecked ;;
    unstarted) say "not run: no time was left" && unchecked ;;
    124) say "not finished: its time was up" && unchecked ;;
    *) say "bitexact ended with status $code" && unchecked ;;
    esac
}

# No step may outlive the script.
trap 'kill -INT $(cat .*.pid 2>/dev/null) 2>/dev/null; wait; exit 2' INT TERM HUP

# The options that select those of these ops which --op matches.
among() {
    for op; do
        # shellcheck disable=SC2254
        case $op in $ops) printf ' --op %s' "$op" ;; esac
    done
}

# All evidence takes hundreds of megabytes. This packs the rest, with three small cases of each class.
pack() {
    {
        find log.txt report large triton-* benchmarks* -type f ! -path 'report/evidence/*'
        find report -type f -path 'report/evidence/*' -size -64k | sort |
            awk '{ class = $0; sub(/-[^-]*$/, "", class) } seen[class]++ < 3'
    } 2>/dev/null | tar -czf summary.partial -T - && mv summary.partial summary.tar.gz
}

# Brings the report up to date after each backend, so that a run which is cut short leaves one.
parts='' is_merged=yes
gather() {
    [ -f "parts/$1/report.json" ] || return 0
    parts="$parts parts/$1"
    # The parts have already given their verdicts, so only the report itself is wanted here.
    "$bitexact" report merge $parts --output merged >/dev/null 2>>log.txt
    [ -f merged/report.json ] && rm -rf report && mv merged report || is_merged=
    pack
}

# The suite splits a backend's command into words, so the paths reach it through the environment.
triton() {
    [ -n "$(among "quant.$1")" ] || return 0
    probe='import importlib.util as it; assert all(map(it.find_spec, ["numpy", "torch", "triton"]))'
    if "$python" -c "$probe" 2>/dev/null; then
        export BUNDLE_PYTHON="$python" BUNDLE="$bundle"
        backend='sh -c '\''exec "$BUNDLE_PYTHON" -B "$BUNDLE/python/triton_'$1'.py"'\'
        start "triton-$1" 50 run --exec "$backend" --report "triton-$1"
    else
        say "not run: Triton's quant.$1, since $python lacks NumPy, torch or Triton"
        unchecked
    fi
}

nvidia-smi >>log.txt 2>&1
start list 50 list
finish list

# ---- Checks, all at once ----

# Each has its own process, because a fault on a GPU spoils every later call in that process.
for backend in "$kernels" "$peer"; do
    start "$backend" 50 run --backend "$backend" --op "$ops" --report "parts/$backend" --evidence
done
start large 50 run --backend "$kernels" --op "$ops" --level "$large" --class large --report large
triton quantize
triton matmul

timed=
for backend in "$kernels" "$peer"; do
    finish "$backend"
    # A backend that could not be opened would leave the other untimed.
    [ "$code" = 2 ] || timed="$timed --backend $backend"
    gather "$backend"
done
for name in large triton-quantize triton-matmul; do finish "$name"; done

# The report has copies of the parts' evidence. A part that is still there could not be merged.
if [ -n "$is_merged" ]; then
    for part in $parts; do rm -r "$part"; done
    rmdir parts 2>/dev/null
else
    unchecked
fi
pack

# ---- Timings, with the GPU to themselves ----

# bench NAME PERCENT ARGUMENTS...
bench() {
    report=$1 percent=$2
    shift 2
    [ -z "$timed" ] || start "$report" "$percent" bench $timed "$@" --report "$report"
    finish "$report"
}

if [ "$ops" = '*' ]; then
    bench benchmarks-matmul 68 --op '*.matmul'
    bench benchmarks 95 $(among cast.f32_to_bf16 state.quantize state.scan fp8.encode mx.quantize)
else
    bench benchmarks 95 --op "$ops"
fi

printf '\n' | tee -a log.txt
say "exit code $verdict after $(($(date +%s) - began)) s; the report is in $results/report"
pack
exit "$verdict"
