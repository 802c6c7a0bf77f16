#!/bin/sh
# worker.sh JOURNALS [ROLE [SECONDS]]: every job's program, its check and its service. As an agent,
# it finds the last two arguments in its prompt. Each job has a journal, which lies outside the
# host's disk.
journal=$1/$EXECUTOR_JOB_ID
[ $# -gt 1 ] || set -- "$1" $(sed -n 's/.*Play \([a-z]*\) for \([0-9.]*\) seconds.*/\1 \2/p')
role=$2
note() { echo "$EXECUTOR_ATTEMPT $*" >>"$journal"; }

# Whatever is started from here on inherits the lock, so a leftover counts as alive too.
hold() {
    exec 9>>"$1"
    flock -n 9
    [ $? != 1 ] || note overlap "$role"
}

# The worker and the check must each be the first to use their server.
use_service() {
    uses=$(redis-cli incr uses) || exit
    [ "$uses" = 1 ] || note shared "$uses"
}

# A file is replaced whole, so no kill leaves one that the worker did not mean. Nothing is flushed.
edit() {
    { echo "$1 of $EXECUTOR_JOB_ID.$EXECUTOR_ATTEMPT" && seq "$2"; } >.draft || exit
    sum=$(md5sum <.draft) && note meant "$1:${sum%% *}" && mv .draft "$1" && note edit "$1" || exit
}

note_tree() {
    sums=$(find . -name .git -prune -o -type f ! -name .draft -exec md5sum {} +) || exit
    programs=$(find . -name .git -prune -o -type f -perm -u+x -printf '%P:executable\n') || exit
    note tree $programs $(echo "$sums" | sed 's|\(.*\)  \./\(.*\)|\2:\1|')
}

case $role in
service)
    hold "$journal.service"
    exec redis-server --save '' --dir "$EXECUTOR_SERVICE_DIR"
    ;;
check)
    [ -z "$SERVED" ] || use_service
    [ ! -e broken ] && head=$(git rev-parse HEAD) && note verified "$head"
    exit
    ;;
esac

hold "$journal"
note start
[ -z "$SERVED" ] || use_service

case $role in
littering | serving)
    sleep 600 >/dev/null 2>&1 &
    setsid sleep 600 &
    (trap '' TERM; exec sleep 600) &
    ;;
esac
case $role in
editing | mending | breaking | serving | retrying)
    edit "first-$EXECUTOR_ATTEMPT" 1
    git add -A && git commit -qm "Edit" || exit
    mkdir -p deep && rm -f obsolete || exit
    edit "deep/second-$EXECUTOR_ATTEMPT" 3000
    edit README 10
    chmod +x "first-$EXECUTOR_ATTEMPT" || exit
    case $role.$EXECUTOR_ATTEMPT in
    breaking.* | mending.1 | retrying.1) touch broken || exit ;;
    *) rm -f broken ;;
    esac
    sleep "$3"
    note_tree
    ;;
*) sleep "$3" ;;
esac
[ "$role" != failing ] || exit 3
note done
