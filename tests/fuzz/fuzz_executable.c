/* The head of a program. As mutation seldom makes an ELF header, each input is also read as the
 * dynamic section and strings of one that is whole. */
#include <elf.h>
#include <sys/mman.h>

#include "broker/launcher/programs/executable.h"
#include "proto/io.h"
#include "tests/fuzz/fuzz.h"

static void check(const void *head, size_t head_size, const uint8_t *data, size_t size)
{
    AUTO_CLOSE int file = memfd_create("program", MFD_CLOEXEC);
    struct executable executable;

    require(write_all(file, head, head_size) == 0 && write_all(file, data, size) == 0);
    executable_read(file, &executable);
    require(executable.is_known || !executable.programs.count);
    for (size_t i = 0; i < executable.libraries.count; i++)
        require(*executable.libraries.items[i] != '\0');
    executable_free(&executable);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct elf {
        Elf64_Ehdr header;
        Elf64_Phdr segments[3];
        Elf64_Dyn entries[3];
    } elf = {
        .header = {.e_ident = ELFMAG "\x02",
                   .e_phoff = offsetof(struct elf, segments),
                   .e_phnum = 3},
        .segments = {{.p_type = PT_LOAD, .p_filesz = UINT64_MAX},
                     {.p_type = PT_INTERP, .p_offset = sizeof(elf)},
                     {.p_type = PT_DYNAMIC, .p_offset = offsetof(struct elf, entries)}},
        .entries = {{DT_STRTAB, {sizeof(elf)}}, {DT_NEEDED, {size / 2}}, {DT_RUNPATH, {size / 3}}},
    };

    check("", 0, data, size);
    check(&elf, sizeof(elf), data, size);
    check(&elf, sizeof(elf.header), data, size);
    return 0;
}
