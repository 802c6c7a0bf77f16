#!/bin/sh
# worker.sh JOURNALS ROLE [SECONDS]: every job's program, and its check. Each job has a journal,
# which lies outside the disk that is filled.
journal=$1/$EXECUTOR_JOB_ID role=$2
note() { echo "$EXECUTOR_ATTEMPT $*" >>"$journal"; }

if [ "$role" = check ]; then
    [ ! -e broken ] && head=$(git rev-parse HEAD) && note verified "$head"
    exit
fi

# Whatever the worker starts inherits the lock, so a leftover counts as a live worker too.
exec 9>>"$journal"
flock -n 9
[ $? != 1 ] || note overlap
note start

edit() { echo "$1" >"$1" && note edit "$1" || exit; }

case $role in
littering)
    sleep 600 &
    setsid sleep 600 &
    (trap '' TERM; exec sleep 600) &
    ;;
editing | mending | breaking)
    edit "first-$EXECUTOR_ATTEMPT"
    git add -A && git commit -qm "Edit" || exit
    edit "second-$EXECUTOR_ATTEMPT"
    case $role.$EXECUTOR_ATTEMPT in
    breaking.* | mending.1) touch broken || exit ;;
    *) rm -f broken ;;
    esac
    ;;
esac
sleep "$3"
[ "$role" != failing ] || exit 3
note done
