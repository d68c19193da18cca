/* Runs while Portero is built, and prints the C that defines proto/filters.h. */
#include <inttypes.h>
#include <linux/filter.h>
#include <seccomp.h>
#include <stdio.h>

#include "capsule/filter.h"
#include "capsule/filters/basic.h"

enum {
    API_WITH_NOTIFICATIONS = 5
};

static struct buf code;
static struct fault fault;

/* Prints and empties `code`, given the result of building it. */
static void print(const char *name, int result)
{
    const struct sock_filter *steps = (void *)code.data;
    size_t count = code.length / sizeof(*steps);

    if (result < 0)
        die("%s", fault.text);
    printf("\nstatic const struct sock_filter %s[] = {\n", name);
    for (const struct sock_filter *step = steps; step < steps + count; step++)
        printf("    {%#x, %u, %u, %#x},\n", step->code, step->jt, step->jf, step->k);
    printf("};\nconst struct sock_fprog filter_%s = {%zu, (struct sock_filter *)%s};\n", name,
           count, name);
    buf_free(&code);
}

int main(void)
{
    code = BUF(BPF_MAXINSNS * sizeof(struct sock_filter));
    /* The kernel of the machine that builds must not matter. */
    if (seccomp_api_set(API_WITH_NOTIFICATIONS) < 0)
        die("libseccomp 2.5 or later is needed");
    printf("#include \"proto/filters.h\"\n\nconst uint32_t filter_architecture = %#" PRIx32 ";\n",
           seccomp_arch_native());
    print("basic", filter_build_basic(&code, &fault));
    print("capsule", filter_build(&code, &fault));
    print("witness_writes", filter_build_witness(&code, WATCH_CHANGES, &fault));
    print("witness", filter_build_witness(&code, WATCH_OPENS, &fault));
    print("witness_all", filter_build_witness(&code, WATCH_ALL, &fault));
    print("renames", filter_build_renames(&code, &fault));
    if (fflush(stdout) != 0 || ferror(stdout))
        die("cannot write the filters: %s", strerror(errno));
    return 0;
}
