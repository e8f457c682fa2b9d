/* Reads arbitrary bytes as gp fit does, for training and again for testing. */
#include "fuzz.h"

#include "gp/data/dataset.h"

#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// NOLINTBEGIN(bugprone-suspicious-missing-comma)
const char *const fuzz_seeds[] = {
    "day,soil,size,y\n2024-01-31,clay,1.5,2\n2024-02-01 10:30+01:00,\"sa\"\"nd\",,3\n2 Mar "
    "2024,clay,3e2,4\n",
    "\xef\xbb\xbfTitle;;\r\n\r\n;gr\xc3\xb6\xc3\x9f;y\r\n0;1.234,5;(2)\r\n1;7 "
    "\xe2\x82\xac;3,5\r\n2;NA;1\r\nTotal;1;1\r\n",
    "# note\n# a b y\n 1   31/01/24  9:30\n 2   13/31/24  1\n",
    "Fly Ash  when\xc3\xa9     y\n[kg]  -  m\n1 kg  9:30 PM  5%\n2 kg  10:00:01.5  6%\n",
    "sep=|\n|a|y|\n|---|---|\n|\"x\ny\"|1|\n|X|2|\n",
    "a\ty\n0\t1\t2\n1\t3\t4\n",
    "1,2\n3,4\r5,6",
    "P,a,a\nT,B,C\nD,,\n20-Mar-50,1,59:10\n20180614:0000,2,1:00:00\n,,\n\nSource: me\n",
    "a,y\nm,kg\n15,28\n1,2\n2,3\n3,-999\n4,5\n5,8\n1,1\n2,2\n3,3\nTotal,1\nMax,2\n",
    NULL};
// NOLINTEND(bugprone-suspicious-missing-comma)

const char *const fuzz_words[] = {
    ",",  ";",        "\t", "|",   " ",     "  ",   "\n",       "\r",    "\"",   "#",        "-",
    ".",  "/",        ":",  "0",   "99999", "e9",   "NA",       "$",     "(",    ")",        "Jan",
    "Q4", "\xc2\xa0", "T",  "---", "1,234", "\xe2", "\xff\xfe", "\n\n,", "2019", "\xcc\x88", NULL};

long fuzz_accepted;
volatile sig_atomic_t stop_signal;

static void require_sound(const examples *set, const ik_schema *schema) {
    if (set->rows < 1 || set->inputs != ik_schema_inputs(schema))
        abort();
    for (int64_t i = 0; i < set->rows * example_width(set); i++)
        if (!isfinite(set->values[i]))
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static int file = -1;
    static char path[32];
    if (file < 0) {
        file = memfd_create("table", 0);
        snprintf(path, sizeof path, "/dev/fd/%d", file);
        stderr = fopen("/dev/null", "w"); /* the sanitizers write to the descriptor itself */
    }
    if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != (ssize_t)size)
        abort();
    dataset_flags flags = {.data = path, .test = size % 2 ? path : NULL};
    flags.table.dates = size % 3 ? NULL : "day-first";
    flags.table.header = size % 7 == 0 ? "yes" : size % 7 == 1 ? "no" : NULL;
    flags.table.skip = size % 11 ? NULL : "1";
    flags.table.missing = size % 5 ? NULL : "-999,x";
    flags.target = size % 17 ? NULL : "a";
    flags.holdout = size % 10 ? NULL : "0.5";
    flags.ordered_by = size % 4 ? NULL : "a";
    flags.inputs = size % 13 ? NULL : "a";
    dataset loaded = {0};
    int status = dataset_load(&loaded, &flags, 0);
    if (status == EXIT_OK)
        require_sound(&loaded.training, loaded.schema);
    if (status == EXIT_OK && flags.test)
        require_sound(&loaded.test, loaded.schema);
    if (status == EXIT_FAILED)
        abort();
    fuzz_accepted += status == EXIT_OK;
    dataset_free(&loaded);
    return 0;
}
