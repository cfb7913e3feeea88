params:
  DAY:
tasks:
  a: {run: echo "$DAY"}
