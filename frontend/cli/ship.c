/* Neither form needs a linker. A program is a copy of the runner that was linked when hloc was built, with
 * the executable appended. An object is one read-only section under one symbol. */
#include "frontend/cli/ship.h"

#include <ctype.h>
#include <elf.h>
#include <inttypes.h>

#include "frontend/cli/runner_program.h"
#include "ir/embed.h"

EMBED_FILE(runner, RUNNER_PROGRAM);

static uint16_t host_machine(void) {
    Elf64_Ehdr header;
    memcpy(&header, runner_start, sizeof header);
    return header.e_machine;
}

/* PTX goes with host code for this machine. */
static uint16_t machine_of(const HloxImage *image) {
    if (!image_is_for_cpu(image)) return host_machine();
    return strcmp(image_string(image, image->program->architecture), "aarch64") ? EM_X86_64 : EM_AARCH64;
}

/* The executable starts on a page, so that its weights are mapped and not read. */
static Status write_parts(Cli *cli, const char *path, bool executable, Text *head, const Text *file,
                          const void *tail, size_t tail_bytes) {
    static const char zeros[HLOX_PAGE_BYTES];
    text_append(head, zeros, -head->length % HLOX_PAGE_BYTES);
    OutputFile *output;
    TRY(cli_stage(cli, path, executable, &output));
    hloc_error *error = output_append(output, head->chars, head->length);
    if (!error) error = output_append(output, file->chars, file->length);
    if (!error) error = output_append(output, tail, tail_bytes);
    return cli_status(error_within(error, "%s", path));
}

Status ship_program(Run *run, const Text *file, const char *path) {
    const HloxImage *image = &run->executable->image;
    if (machine_of(image) != host_machine())
        return input_error(NOWHERE,
                           "--emit program cannot cross to %s; link --emit object with the runtime there",
                           image_string(image, image->program->architecture));
    if (image->counts[HLOX_CALLS])
        return input_error(NOWHERE, "--emit program has no functions for custom calls; use --emit object");
    Text head = {run->cli->arena};
    text_append(&head, runner_start, (uintptr_t)runner_end - (uintptr_t)runner_start);
    ProgramTrailer trailer = {round_up_to(head.length, HLOX_PAGE_BYTES), file->length};
    memcpy(trailer.magic, file->chars, sizeof trailer.magic);
    return write_parts(run->cli, path, true, &head, file, &trailer, sizeof trailer);
}

/* Names come from the user, so nothing but letters, digits and underscores reaches the header. */
static const char *identifier(Arena *arena, const char *name, size_t length, bool upper) {
    char *word = arena_substring(arena, name, length);
    for (char *at = word; *at; at++) {
        unsigned char letter = (unsigned char)*at;
        *at = (char)(letter > 127 || !isalnum(letter) ? '_' : upper ? toupper(letter) : letter);
    }
    return word;
}

static void declare_leaves(Text *out, const hloc_executable *executable, hloc_role role, const char *upper) {
    const char *noun = role == HLOC_PARAMETER ? "PARAMETER" : "RESULT";
    size_t count = hloc_array_count(executable, role);
    text_printf(out, "\n#define %s_%s_COUNT %zu\n", upper, noun, count);
    for (size_t i = 0; i < count; i++) {
        const hloc_array *array = hloc_array_at(executable, role, i);
        text_printf(out, "\n/* %s%s%s", identifier(out->arena, array->name, strlen(array->name), false),
                    *array->name ? ": " : "",
                    leaf_shape_text(out->arena, array->type, array->rank, array->dims));
        if (!array->plain) text_add(out, "; needs hloc_pack or hloc_unpack");
        if (array->donor >= 0) text_printf(out, "; overwrites parameter %d", array->donor);
        text_printf(out, " */\n#define %s_%s_%zu_BYTES %" PRIu64 "u\n", upper, noun, i, array->bytes);
        for (int dim = 0; dim < array->rank; dim++)
            text_printf(out, "#define %s_%s_%zu_DIM_%d %" PRId64 "\n", upper, noun, i, dim, array->dims[dim]);
    }
}

static Status write_header(Run *run, const char *path, const char *name, size_t bytes) {
    Text out = {run->cli->arena};
    const char *upper = identifier(out.arena, name, strlen(name), true);
    text_printf(
        &out, "/* Written by hloc %s, for %s. Link with the object beside it and with libhloc-runtime. */\n",
        hloc_version(), hloc_executable_target(run->executable));
    text_printf(&out, "#ifndef %s_HLOX_H\n#define %s_HLOX_H\n\n#include <hloc_runtime.h>\n", upper, upper);
    declare_leaves(&out, run->executable, HLOC_PARAMETER, upper);
    declare_leaves(&out, run->executable, HLOC_RESULT, upper);
    text_printf(
        &out,
        "\n#ifdef __cplusplus\nextern \"C\"\n#else\nextern\n#endif\nconst unsigned char %s_hlox[%zu];\n\n"
        "static inline hloc_error *%s_load(const hloc_load_options *options, hloc_executable **executable) "
        "{\n"
        "    return hloc_executable_load_memory(%s_hlox, sizeof %s_hlox, options, "
        "executable);\n}\n\n#endif\n",
        name, bytes, name, name, name);
    return cli_write(run->cli, path, out.chars, out.length);
}

/* All of an object but its names and its one section. */
typedef struct ObjectHead {
    Elf64_Ehdr file;
    Elf64_Shdr sections[5];
    Elf64_Sym symbols[2];
} ObjectHead;

typedef struct ObjectNames {
    char none[1], data[sizeof ".rodata.hlox"], symbols[sizeof ".symtab"], names[sizeof ".strtab"],
        stack[sizeof ".note.GNU-stack"];
} ObjectNames;

static Status write_object(Run *run, const char *path, const char *name, const Text *file) {
    enum { DATA = 1, SYMBOLS, NAMES, STACK, SECTION_COUNT };
    static const ObjectNames names = {"", ".rodata.hlox", ".symtab", ".strtab", ".note.GNU-stack"};
    const char *symbol = arena_printf(run->cli->arena, "%s_hlox", name);
    size_t name_bytes = sizeof names + strlen(symbol) + 1;
    ObjectHead head = {
        .file = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                 .e_type = ET_REL,
                 .e_machine = machine_of(&run->executable->image),
                 .e_version = EV_CURRENT,
                 .e_shoff = offsetof(ObjectHead, sections),
                 .e_ehsize = sizeof(Elf64_Ehdr),
                 .e_shentsize = sizeof(Elf64_Shdr),
                 .e_shnum = SECTION_COUNT,
                 .e_shstrndx = NAMES},
        .sections[DATA] = {offsetof(ObjectNames, data), SHT_PROGBITS, SHF_ALLOC,
                           .sh_offset = round_up_to(sizeof head + name_bytes, HLOX_PAGE_BYTES),
                           .sh_size = file->length, .sh_addralign = HLOX_PAGE_BYTES},
        .sections[SYMBOLS] = {offsetof(ObjectNames, symbols), SHT_SYMTAB,
                              .sh_offset = offsetof(ObjectHead, symbols), .sh_size = sizeof head.symbols,
                              .sh_link = NAMES, .sh_info = 1, .sh_addralign = 8,
                              .sh_entsize = sizeof(Elf64_Sym)},
        .sections[NAMES] = {offsetof(ObjectNames, names), SHT_STRTAB, .sh_offset = sizeof head,
                            .sh_size = name_bytes},
        .sections[STACK] = {offsetof(ObjectNames, stack),
                            SHT_PROGBITS}, /* says that no stack need be executable */
        .symbols[1] = {sizeof names, ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT), .st_shndx = DATA,
                       .st_size = file->length},
    };
    Text start = {run->cli->arena};
    text_append(&start, &head, sizeof head);
    text_append(&start, &names, sizeof names);
    text_append(&start, symbol, strlen(symbol) + 1);
    return write_parts(run->cli, path, false, &start, file, NULL, 0);
}

Status ship_object(Run *run, const Text *file, const char *path) {
    Arena *arena = run->cli->arena;
    const char *base = basename(path), *dot = strrchr(base, '.'),
               *end = dot && dot > base ? dot : base + strlen(base);
    if (!strcmp(path, "-") || !strcmp(end, ".h"))
        return cli_usage_error(run->cli, "--emit object writes NAME.h beside its object; give it -o NAME.o");
    const char *name = identifier(arena, base, (size_t)(end - base), false);
    if (!isalpha((unsigned char)*name)) name = arena_printf(arena, "model_%s", name);
    TRY(write_object(run, path, name, file));
    return write_header(run, arena_printf(arena, "%.*s.h", (int)(end - path), path), name, file->length);
}
