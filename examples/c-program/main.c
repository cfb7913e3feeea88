#include <stdlib.h>

#include "roman.h"

int main(int argc, char **argv) {
    long number = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (number < 1 || number > 3999) {
        fputs("usage: roman NUMBER, from 1 to 3999\n", stderr);
        return 2;
    }
    print_roman(stdout, (int)number);
    return 0;
}
