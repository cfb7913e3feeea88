# A task that keeps its progress: it plans, has children look things up, and waits for an approval.
#
# `ask` stands in for a paid call, and says so whenever it really runs. The task starts from the top after each wait,
# and yet each question is asked once.
name: agent
tasks:
  agent:
    deadline: 7d
    run: |
      set -e
      ask='echo "paying for: $0" >&2; echo "$1"'

      plan=$(leasehold ctx step plan -- sh -c "$ask" "a plan" "tides winds stars")
      leasehold ctx progress 1/3 "looking up $plan"

      children=
      for topic in $plan; do
        children="$children $(leasehold ctx spawn "look-up/$topic" --env "TOPIC=$topic" \
          --run 'echo "notes on $TOPIC" > "$LEASEHOLD_OUTPUT"')"
      done
      notes=$(leasehold ctx join $children)
      draft=$(leasehold ctx step draft -- sh -c "$ask" "a draft" "A report from $notes")

      if answer=$(leasehold ctx receive approval --timeout "${PATIENCE:-3d}") && [ "$answer" != false ]; then
        echo "$draft" > "$LEASEHOLD_OUTPUT"
      else
        echo declined > "$LEASEHOLD_OUTPUT"
      fi
