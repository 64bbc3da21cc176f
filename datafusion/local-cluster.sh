# shellcheck shell=bash
# Functions that run a Ballista cluster on loopback, for `cluster` and the checks in .ci.
# PROFILE is the Cargo profile, by default release. Sourcing this sets a trap that cleans up.

workspace=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
profile=${PROFILE:-release}
binaries=${CARGO_TARGET_DIR:-$workspace/target}/${profile/#dev/debug}
# Holds the logs, shuffles and spills. /tmp may be in RAM, where a spill would free nothing.
scratch=$(mktemp -d "${TMPDIR:-/var/tmp}/spillmap-cluster.XXXXXX")
# The scheduler's process, and then each executor's.
pids=()
trap 'stop_cluster; rm -rf "$scratch"' EXIT

build_cluster() {
    # Other packages mean other features, and so another build of DataFusion. The checks name all.
    [[ $profile == dev ]] && set -- --workspace "$@"
    cargo build --manifest-path "$workspace/Cargo.toml" --locked --profile "$profile" \
        --bin spillmap-executor --example stock --example query "$@"
}

# start_cluster MEMORY [EXECUTOR_COMMAND...]
start_cluster() {
    local memory=$1 executor=("${@:2}") ports number
    ((${#executor[@]})) || executor=("$binaries/spillmap-executor")
    # Ballista would read 64M as 64,000,000.
    [[ ${memory^^} =~ ^[0-9]+[KMGT]$ ]] && memory+=iB

    mapfile -t ports < <("$binaries/examples/stock" ports 7)
    scheduler_port=${ports[0]}
    "$binaries/examples/stock" scheduler --bind-host 127.0.0.1 --external-host 127.0.0.1 \
        --bind-port "$scheduler_port" --min-ready-executors 2 \
        --executor-timeout-seconds "${EXECUTOR_TIMEOUT:-180}" \
        --expire-dead-executor-interval-seconds 1 &>"$scratch/scheduler.log" &
    pids=($!)
    await_scheduler healthz

    for number in 1 2; do
        mkdir -p "$scratch/work/$number"
        "${executor[@]}" --bind-host 127.0.0.1 --external-host 127.0.0.1 \
            --bind-port "${ports[number]}" --bind-grpc-port "${ports[number + 2]}" \
            --bind-health-port "${ports[number + 4]}" \
            --scheduler-host 127.0.0.1 --scheduler-port "$scheduler_port" \
            --executor-heartbeat-interval-seconds 2 --log-level-setting WARN \
            --vcores 2 --memory-pool-size "$memory" --work-dir "$scratch/work/$number" \
            &>"$scratch/executor-$number.log" &
        pids+=($!)
    done
    await_scheduler readyz
}

# Waits until the scheduler's health page $1 says OK, for as long as all the processes live.
await_scheduler() {
    local deadline=$((SECONDS + 300)) pid
    until [[ $(http_status "$1" 2>/dev/null) == *' 200 '* ]]; do
        for pid in "${pids[@]}"; do
            if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)); then
                echo "cluster: it did not start" >&2
                cat "$scratch"/*.log >&2
                return 1
            fi
        done
        sleep 0.1
    done
}

http_status() {
    exec 3<>"/dev/tcp/127.0.0.1/$scheduler_port" || return
    printf 'GET /%s HTTP/1.0\r\n\r\n' "$1" >&3
    head -n 1 <&3
}

# query_cluster FOLDER QUERY_FILE
query_cluster() {
    "$binaries/examples/query" --scheduler "127.0.0.1:$scheduler_port" "$@"
}

# The processes hold nothing but scratch files, so they need no graceful shutdown.
stop_cluster() {
    if ((${#pids[@]})); then
        { kill -KILL "${pids[@]}"; wait "${pids[@]}"; } 2>/dev/null || true
    fi
    pids=()
    rm -rf "$scratch"/work/*/* "$scratch"/*.log
}
