#include "roman.h"

static const struct {
    int value;
    const char *letters;
} NUMERALS[] = {
    {1000, "M"}, {900, "CM"}, {500, "D"}, {400, "CD"}, {100, "C"}, {90, "XC"}, {50, "L"},
    {40, "XL"},  {10, "X"},   {9, "IX"},  {5, "V"},    {4, "IV"},  {1, "I"},
};

void print_roman(FILE *out, int number) {
    for (size_t i = 0; i < sizeof NUMERALS / sizeof *NUMERALS; i++) {
        for (; number >= NUMERALS[i].value; number -= NUMERALS[i].value) {
            fputs(NUMERALS[i].letters, out);
        }
    }
    fputc('\n', out);
}
