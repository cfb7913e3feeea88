#ifndef ROMAN_H
#define ROMAN_H

#include <stdio.h>

/* Prints a number from 1 to 3999 in Roman numerals, and a newline. */
void print_roman(FILE *out, int number);

#endif
