# Compiles a C program on one worker and tests it on another. They share nothing but a server.
#   leasehold server & leasehold worker & leasehold worker --queue test &    or none of these, to run it here
#   leasehold run examples/c-program/job.yaml
#   leasehold get JOB out                          out/link/roman is the program
# Run it again, and nothing runs. Edit main.c, and roman.c is not compiled again.
name: c-program
defaults: {cache: true}

tasks:
  compile-main:
    files: [main.c, roman.h]
    run: cc -Wall -c main.c
    keep: main.o

  compile-roman:
    files: [roman.c, roman.h]
    run: cc -Wall -c roman.c
    keep: roman.o

  link:
    needs: [compile-main, compile-roman]
    run: cc -o roman main.o roman.o
    keep: roman

  test:
    needs: link
    queue: test
    files: test.sh
    run: ./test.sh > "$LEASEHOLD_OUTPUT"
