# ---- What ranks do. Texts are in the notation of `printf %b`.

say() { printf '%s rank %s: %s\n' "$job" "$PMI_RANK" "$*" | cat -v >&2; }
fail() { say "FAILED: $*" && exit 1; }
size_is() { ((PMI_RANK < $1 && PMI_SIZE == $1)) || fail "rank $PMI_RANK of $PMI_SIZE, in a job of $1"; }
contains() { [[ $1 == *"$(printf %b "$2")"* ]] || fail "'$1' lacks '$2'"; }

# Requests pass through a file, so that each flush is one write.
queue() { say "> $1" && printf %b "$1" >&"$queue_in"; }
queue1() { queue "$1\\n"; }
queue2() { queue "$(printf '%-6d' "$(printf %b "$1" | wc -c)")$1"; }
flush() { dd bs="${1:-1M}" count=1 status=none <&"$queue_out" >&"$PMI_FD" && sleep "${1:+0.05}0"; }
send() { queue "$1" && flush; }
send1() { queue1 "$1" && flush; }
send2() { queue2 "$1" && flush; }
disconnect() { exec {PMI_FD}>&- && has_closed() { false; }; }

# receive [ok [VALUE] | error]
receive() {
    local start rest result=ok
    IFS= read -r -N 6 -u "$PMI_FD" start || fail "the connection has closed"
    if [[ $start =~ ^\ *([0-9]+)\ *$ ]]; then
        IFS= read -r -N "${BASH_REMATCH[1]}" -u "$PMI_FD" reply
    else
        IFS= read -r -u "$PMI_FD" rest
        reply=$start$rest
    fi
    say "< $reply"
    [[ $reply =~ ^cmd=(my_kvsname|job-getid).*(kvsname|jobid)=([^\ \;]+) ]] && kvsname=${BASH_REMATCH[3]}
    [[ $reply =~ [\ \;](rc=-?[1-9]|found=FALSE|info=fail) ]] && result=error
    [ "${1:-$result}" = $result ] || fail "wanted $1"
    (($# < 2)) || [[ "$reply " == *="$(printf %b "$2")"[\ \;]* ]] || fail "wanted the value '$2'"
}

# Ranks meet and take turns through files, unseen by the launcher.
await() { until "$@"; do sleep 0.02 && [ -d "$folder" ] || exit 1; done; }
have_come() { [ "$(wc -l < "$folder/$1")" -ge "$2" ]; }
meet() { echo >> "$folder/$1" && await have_come "$@"; }
has_closed() { read -r -t 0.01 -N 1 -u "$PMI_FD" _ 2> /dev/null; (($? == 1)); }
linger() { await has_closed && exit 1; }
install_as() { [ "$1" = missing ] || install "$0" "$folder/$1"; }

# Goes on once the turn before has been taken, and all else has had time to happen.
await_turn() {
    for _ in {1..100}; do (($1 == 1)) || [ -e "$folder/turn-$(($1 - 1))" ] || sleep 0.02; done
    sleep 0.5 && touch "$folder/turn-$1"
}

# Connects to mpiexec's control port. It closes at once, or else sends its argument and stays.
stray() {
    local connection
    [ -e "$folder/port" ] || { say "no stray connection: the control port is not known" && return; }
    say "a stray connection ${1+sends \"$1\"}"
    sleep 0.1 && exec {connection}<> "/dev/tcp/127.0.0.1/$(< "$folder/port")" || return
    (($# == 0)) || (disconnect && printf %b "$1" >&"$connection" && await false) < /dev/null &> /dev/null &
    exec {connection}>&- && sleep 0.1
}

as_rank() {
    local queue
    job=${0##*/} && [[ $job =~ ^job[0-9]+$ ]] || job=job0
    folder=${REPRO_FOLDER-$(shared_folder)} && (umask 077 && mkdir -p "$folder") && [ -O "$folder" ] || exit
    queue=$(mktemp) || exit
    # shellcheck disable=SC2094
    exec {queue_in}> "$queue" {queue_out}< "$queue" && rm "$queue"
    # shellcheck disable=SC2034
    arguments=$(printf '%s\n' "$@") kvsname=unknown self="${PMI_JOBID:+pmijobid=$PMI_JOBID;}pmirank=$PMI_RANK;"
    [ "$job" != job0 ] || ((${PMI_SIZE:-0} == ranks)) && touch "$folder/started"
    "$job"
}

# For ranks that were launched by hand: a folder named after their outermost mpiexec.
shared_folder() {
    local pid=$PPID launcher=$PPID name
    while ((pid > 1)) && read -r _ name _ parent _ < "/proc/$pid/stat"; do
        [[ $name == \(mpi* ]] && launcher=$pid
        pid=$parent
    done
    echo "${TMPDIR:-/tmp}/pmi-repro-$UID-$launcher"
}

# ---- Launching. Hydra gets this script as its remote shell too, and so starts each proxy here.

as_shell() {
    while [[ $1 == -* ]]; do shift; done
    [[ $* =~ -port\ ([^ ]*:)?([0-9]+)\ --(rmk|pgid) ]] && echo "${BASH_REMATCH[2]}" > "$REPRO_FOLDER/port"
    [[ " $dead_hosts " == *" $1 "* ]] && touch "$REPRO_FOLDER/started" && exit 255
    [[ " $slow_hosts " == *" $1 "* ]] && sleep 1
    echo $$ >> "$REPRO_FOLDER/proxies"
    # A proxy on another machine inherits no descriptor either. 255 is this script.
    for fd in /proc/"$$"/fd/*; do fd=${fd##*/} && ((fd > 2 && fd != 255)) && exec {fd}>&-; done
    shift && eval exec "$*"
}

# A hung mpiexec leaves its proxies behind. Each has the folder's name in its environment.
clean_up() {
    local pid
    while read -r pid; do
        grep -qsF "$REPRO_FOLDER" "/proc/$pid/environ" && kill -KILL "$pid"
    done < "$REPRO_FOLDER/proxies"
    rm -rf "$REPRO_FOLDER"
}

launch() {
    local command=("$@") limit=${LIMIT:-10} status ending=failure
    [[ ${TMPDIR-} == *[^[:alnum:]/._-]* ]] && unset TMPDIR # Hydra cannot pass on every path.
    REPRO_FOLDER=$(mktemp -d) && export REPRO_FOLDER && touch "$REPRO_FOLDER/proxies" || exit 2
    trap clean_up EXIT
    install "$0" "$REPRO_FOLDER/job0" && install "$0" "$REPRO_FOLDER/shell" || exit 2
    tr , '\n' <<< "$hosts" > "$REPRO_FOLDER/hosts" && mkfifo "$REPRO_FOLDER/input"
    if [[ ! " $* " =~ \ (-n|-np|--np|--ntasks)[\ =0-9] ]]; then
        [[ $(realpath "$(command -v "$1")") == *.hydra ]] && command+=(-localhost 127.0.0.1
            -launcher rsh -launcher-exec "$REPRO_FOLDER/shell" -machinefile "$REPRO_FOLDER/hosts")
        command+=(-n "$ranks")
    fi
    SECONDS=0
    timeout --foreground -k 1 "$limit" "${command[@]}" "$REPRO_FOLDER/job0" 0<> "$REPRO_FOLDER/input"
    status=$?
    ((status == 0)) && ending=success
    ((status == 124 || status == 137 && SECONDS >= limit)) && ending=hang
    if [ ! -e "$REPRO_FOLDER/started" ]; then
        echo "the launcher has not started a PMI job of $ranks ranks" >&2 && exit 2
    fi
    [ $ending = "$correct_ending" ] && printf 'not reproduced: ' || printf 'REPRODUCED: '
    [ $ending = hang ] && echo "the job still ran after $limit s" || echo "the launcher exited with status $status"
    [ $ending = "$correct_ending" ]
}

export LC_ALL=C
if [ "${0##*/}" = shell ]; then
    as_shell "$@"
elif [ -n "${PMI_FD-}" ]; then
    as_rank "$@"
elif [ -n "${REPRO_FOLDER-}${PMI_PORT-}${PMI_RANK-}" ]; then
    echo "this rank has no PMI_FD" >&2 && exit 2
else
    (($# > 0)) || set -- "${MPIEXEC:-mpiexec}"
    for gap in "${gaps[@]}"; do echo "note: $gap"; done
    for ((try = 0; try < tries; try++)); do (launch "$@") || exit; done
fi
