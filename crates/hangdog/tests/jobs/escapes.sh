# Leaves behind everything that is hard to end, says so in the file `ready`, and then runs its arguments.
setsid sleep 1000 &
(setsid sh -c 'trap "" TERM; touch deaf; while :; do sleep 1000; done' &)
sh -c 'kill -STOP $$' &
until [ -e deaf ] && grep -q '^State:.T' /proc/$!/status; do sleep 0.01; done
echo $$ > starting && mv starting ready
"$@"
