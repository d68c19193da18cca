/* portero report */
#include "tools/report/report.h"

#include "tools/record/filters.h"
#include "tools/record/saving.h"

static const char help[] =
    "Usage: portero report [RUN...] [FILTER...] --output FILE\n"
    "Writes one HTML file for a manager or an auditor: what was asked, read, changed, sent and\n"
    "refused, why, and how to verify it. By default of the last run, or of all in a "
    "bundle.\n\n" RUN_FILTER_HELP
    "  --output FILE       write there, readable by you alone; - for stdout\n" STORE_HELP;

static int write_page(void *page, FILE *out, struct fault *fault)
{
    const struct buf *bytes = page;
    return fwrite(bytes->data, bytes->length, 1, out) == 1
               ? 0
               : fail_errno(fault, "cannot write the report");
}

int command_report(int argc, char **argv)
{
    AUTO_BUF struct buf page = BUF(512 * MIB);
    AUTO_LIST struct list runs = {0};
    struct arguments arguments;
    struct fault fault;

    arguments_parse(&arguments, argc, argv, FILTER_FLAGS " output= store= **", help);
    if (!flag(&arguments, "output") && isatty(STDOUT_FILENO))
        misused(&arguments, "name the file to write, as in --output report.html");
    AUTO_READER struct reader *reader = open_reader(&arguments, &fault);
    if (!reader || filters_choose_runs(&arguments, reader, REPORT_MAX_RUNS, &runs, &fault) < 0 ||
        report_make(reader, &runs, &page, &fault) < 0 ||
        save_output(&arguments, write_page, &page, &fault) < 0)
        return ferror(stdout) ? 1 : failed(&fault); /* that is reported at exit */
    return 0;
}
