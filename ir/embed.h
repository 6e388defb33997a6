/* Puts a file into the program as it is built, as the bytes from NAME_start up to NAME_end. */
#pragma once

#define EMBED_FILE(name, path)                                                                               \
    __asm__(".pushsection .rodata\n.balign 16\n" #name "_start: .incbin \"" path "\"\n" #name                \
            "_end:\n.popsection");                                                                           \
    extern __attribute__((visibility("hidden"))) const char name##_start[], name##_end[]
