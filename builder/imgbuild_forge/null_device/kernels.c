// Kernels are loaded and never run. Their use of registers steers Inductor, so that much is real.
#include "card.h"

#include <driver_types.h>
#include <elf.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// Triton puts one kernel in each cubin, so this stands for both the module and the function.
struct kernel {
    int registers, spilled_bytes;
};

// An entry of a cubin's .nv.info section. Only those of format SIZED have a payload.
struct record {
    uint8_t format, tag;
    uint16_t size;
    uint32_t symbol, value;
};
enum { SIZED = 4, RECORD_HEADER = 4, TAG_STACK_SIZE = 0x12, TAG_REGISTERS = 0x2f };

enum { ASKS_MAX_THREADS = 0, ASKS_LOCAL_SIZE = 3, ASKS_REGISTERS = 4, FILE_NOT_FOUND = 301 };

static void read_records(struct kernel *kernel, const char *place, const char *end) {
    while (place < end) {
        const struct record *record = (const void *)place;
        place += RECORD_HEADER;
        if (record->format != SIZED) continue;
        place += record->size;
        if (record->tag == TAG_REGISTERS) kernel->registers = record->value;
        if (record->tag == TAG_STACK_SIZE) kernel->spilled_bytes = record->value;
    }
}

int cuModuleLoadData(struct kernel **out, const char *image) {
    *out = calloc(1, sizeof **out);
    if (memcmp(image, ELFMAG, SELFMAG)) return SUCCESS;  // PTX
    const Elf64_Ehdr *header = (const void *)image;
    const Elf64_Shdr *sections = (const void *)(image + header->e_shoff);
    const char *names = image + sections[header->e_shstrndx].sh_offset;
    for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
        const char *start = image + section->sh_offset;
        if (!strcmp(names + section->sh_name, ".nv.info"))
            read_records(*out, start, start + section->sh_size);
    }
    return SUCCESS;
}

int cuModuleLoadDataEx(struct kernel **out, const char *image) {
    return cuModuleLoadData(out, image);
}

int cuModuleLoad(struct kernel **out, const char *path) {
    struct stat status;
    int file = open(path, O_RDONLY);
    if (file < 0 || fstat(file, &status)) return FILE_NOT_FOUND;
    char *image = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    close(file);
    if (image == MAP_FAILED) return FILE_NOT_FOUND;
    cuModuleLoadData(out, image);
    munmap(image, status.st_size);
    return SUCCESS;
}

int cuModuleGetFunction(struct kernel **out, struct kernel *module) {
    *out = module;
    return SUCCESS;
}

int cuFuncGetAttribute(int *out, int which, const struct kernel *kernel) {
    switch (which) {
    case ASKS_MAX_THREADS: *out = 1024; break;
    case ASKS_LOCAL_SIZE: *out = kernel->spilled_bytes; break;
    case ASKS_REGISTERS: *out = kernel->registers; break;
    default: *out = 0;
    }
    return SUCCESS;
}

// torch's own kernels use these only to size their launches.
int cudaFuncGetAttributes(struct cudaFuncAttributes *out) {
    int arch = 10 * card.major + card.minor;
    *out = (struct cudaFuncAttributes){
        .maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = arch, .binaryVersion = arch};
    return SUCCESS;
}
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *out) { *out = 2; return SUCCESS; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *out) { *out = 2; return SUCCESS; }
