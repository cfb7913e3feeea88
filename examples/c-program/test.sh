#!/bin/sh
set -eu
for case in 1=I 14=XIV 1994=MCMXCIV 3999=MMMCMXCIX; do
    got=$(./roman "${case%=*}")
    if [ "$got" != "${case#*=}" ]; then
        echo "${case%=*} gives $got, and not ${case#*=}" >&2
        exit 1
    fi
done
echo "all cases passed"
