#include "broker/launcher/programs/executable.h"

#include <elf.h>
#include <limits.h>

enum {
    HEAD_SIZE = 4096,
    MAX_SEGMENTS = 64,
    MAX_DYNAMIC = 256,
};

/* Returns how many whole items there were. */
static size_t read_items(int file, uint64_t offset, void *items, size_t size, size_t most)
{
    ssize_t length = offset > INT64_MAX ? -1 : pread(file, items, size * most, (off_t)offset);
    return length < 0 ? 0 : (size_t)length / size;
}

static void add_string(struct list *list, int file, uint64_t offset, const char *separators)
{
    char text[PATH_MAX];

    if (!memchr(text, '\0', read_items(file, offset, text, 1, sizeof(text))))
        return;
    for (char *rest = text, *part; (part = strsep(&rest, separators));)
        if (*part)
            list_add(list, part);
}

static uint64_t offset_of(uint64_t address, const Elf64_Phdr *segments, size_t count)
{
    for (const Elf64_Phdr *segment = segments; segment < segments + count; segment++)
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
            return segment->p_offset + (address - segment->p_vaddr);
    return UINT64_MAX;
}

static void read_dynamic(int file, uint64_t offset, const Elf64_Phdr *segments,
                         size_t segment_count, struct executable *executable)
{
    Elf64_Dyn entries[MAX_DYNAMIC];
    size_t most = read_items(file, offset, entries, sizeof(*entries), COUNT(entries)), count = 0;
    uint64_t strings = UINT64_MAX;

    for (; count < most && entries[count].d_tag != DT_NULL; count++)
        if (entries[count].d_tag == DT_STRTAB)
            strings = offset_of(entries[count].d_un.d_ptr, segments, segment_count);
    for (const Elf64_Dyn *entry = entries; strings != UINT64_MAX && entry < entries + count;
         entry++)
        if (entry->d_tag == DT_NEEDED)
            add_string(&executable->libraries, file, strings + entry->d_un.d_val, "");
        else if ((entry->d_tag == DT_RUNPATH || entry->d_tag == DT_RPATH) &&
                 !executable->folders.count)
            add_string(&executable->folders, file, strings + entry->d_un.d_val, ":");
}

/* Only 64-bit programs run in a capsule. */
static void read_elf(int file, const char *head, struct executable *executable)
{
    Elf64_Phdr segments[MAX_SEGMENTS];
    Elf64_Ehdr header;
    const Elf64_Phdr *dynamic = NULL;

    memcpy(&header, head, sizeof(header));
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_phnum > COUNT(segments))
        return;
    size_t count = read_items(file, header.e_phoff, segments, sizeof(*segments), header.e_phnum);
    for (size_t i = 0; i < count; i++)
        if (segments[i].p_type == PT_INTERP)
            add_string(&executable->programs, file, segments[i].p_offset, "");
        else if (segments[i].p_type == PT_DYNAMIC)
            dynamic = &segments[i];
    if (dynamic)
        read_dynamic(file, dynamic->p_offset, segments, count, executable);
}

/* The words of a line that are whole paths, or would be once the shell has put in the home. */
static void add_paths(struct list *programs, char *line)
{
    for (char *word; line;) {
        line += strspn(line, " \t");
        const char *end = *line == '"' ? "\"" : *line == '\'' ? "'" : " \t\r";
        line += *line == *end;
        word = strsep(&line, end);
        if (starts_with(word, "$HOME/") || starts_with(word, "${HOME}/"))
            list_take(programs, xformat("~%s", strchr(word, '/')));
        else if (*word == '/' || starts_with(word, "~/"))
            list_add(programs, word);
    }
}

static void read_script(char *rest, struct executable *executable)
{
    add_paths(&executable->programs, strsep(&rest, "\n") + strlen("#!"));
    for (char *line; (line = strsep(&rest, "\n"));) {
        line += strspn(line, " \t");
        /* The second is how pip starts a script whose interpreter has a long path. */
        if (starts_with(line, "exec ") || starts_with(line, "'''exec' "))
            add_paths(&executable->programs, strchr(line, ' '));
        else if (strstr(line, "\"$@\""))
            add_paths(&executable->programs, line);
    }
}

void executable_read(int file, struct executable *executable)
{
    char head[HEAD_SIZE + 1] = "";

    read_items(file, 0, head, 1, HEAD_SIZE);
    *executable = (struct executable){.is_known = true};
    if (starts_with(head, ELFMAG))
        read_elf(file, head, executable);
    else if (starts_with(head, "#!"))
        read_script(head, executable);
    else
        executable->is_known = false;
}

void executable_free(struct executable *executable)
{
    list_free(&executable->programs);
    list_free(&executable->libraries);
    list_free(&executable->folders);
}
