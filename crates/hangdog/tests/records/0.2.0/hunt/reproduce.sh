#!/bin/sh
# it needs gather; A=b triggers the failure; commit 7f9aa2141e brought the failure in
# Loops the job until it fails. Arguments go to `hangdog run`.
# It runs the folder as it is. The failure was seen at commit fb37302f9a.
set -e
cd /srv/project
PATH=$PATH:/srv
A=b hangdog run --until-fail "$@" -- sh -c 'case "$A $(cat n) $*" in b\ [3-5]*gather*) false; esac' sh gather
