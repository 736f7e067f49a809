// Runs kernels on a memory file that it shares with the tests. It reads one command a line:
//   poison ADDRESS BYTES | open PATH | launch NAME BLOCKS SHARED_BYTES REVERSED HEX | answer
// This file is linked with the sanitizers but not instrumented, so fibers can switch unobserved.

#include <dlfcn.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

struct Position { unsigned x; };
Position threadIdx, blockIdx, gridDim;

namespace {

constexpr int BLOCK = 256, WARP = 32, STACK = 1 << 20;
enum State { FINISHED, AT_SHUFFLE, AT_BARRIER };
struct Fiber {
    void* place[5];
    State state;
    unsigned offered[2], shuffles;
};

Fiber fibers[BLOCK];
void* scheduler[5];
void (*kernel)(const char*, void*);
char* argument;
void* shared;

[[noreturn]] void fail(const char* message) {
    fprintf(stderr, "emulator: %s\n", message);
    _Exit(1);
}

__attribute__((noinline)) void jump(void** place) { __builtin_longjmp(place, 1); }

__attribute__((noinline)) void pause_as(State state) {
    fibers[threadIdx.x].state = state;
    if (!__builtin_setjmp(fibers[threadIdx.x].place)) jump(scheduler);
}

__attribute__((noinline)) void resume(int thread) {
    threadIdx.x = thread;
    if (!__builtin_setjmp(scheduler)) jump(fibers[thread].place);
}

void live() {
    for (;;) {
        pause_as(FINISHED);
        kernel(argument, shared);
    }
}

__attribute__((noinline)) void start(int thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_size = STACK;
    context.uc_stack.ss_sp =
        mmap(nullptr, STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    makecontext(&context, live, 0);
    threadIdx.x = thread;
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

// Each warp runs as far ahead of the others as barriers let it, which exposes a missing one.
void run_block(bool reversed) {
    int flip = reversed ? BLOCK - 1 : 0;
    do {
        for (int first = 0; first < BLOCK; first += WARP) {
            Fiber& leader = fibers[first ^ flip];
            do {
                for (int thread = first; thread < first + WARP; thread++) {
                    resume(thread ^ flip);
                    if (fibers[thread ^ flip].state != leader.state) fail("a warp has diverged");
                }
            } while (leader.state == AT_SHUFFLE);
            if (leader.state != fibers[flip].state) fail("some warps missed a barrier");
        }
    } while (fibers[0].state != FINISHED);
}

void launch(unsigned blocks, size_t shared_bytes, bool reversed, const char* hex) {
    size_t length = strlen(hex) / 2;
    argument = (char*)malloc(length);
    for (size_t k = 0; k < length; k++) {
        char digits[3] = {hex[2 * k], hex[2 * k + 1]};
        argument[k] = strtoul(digits, nullptr, 16);
    }
    shared = malloc(shared_bytes);
    gridDim.x = blocks;
    for (unsigned block = 0; block < blocks; block++) {
        blockIdx.x = reversed ? blocks - 1 - block : block;
        memset(shared, 0x7b, shared_bytes);
        run_block(reversed);
    }
    free(shared);
    free(argument);
}

}  // namespace

void __syncthreads() { pause_as(AT_BARRIER); }

unsigned __shfl_xor_sync(unsigned mask, unsigned value, int distance) {
    if (mask != 0xffffffff || distance >= WARP) fail("a shuffle must be within one whole warp");
    unsigned turn = fibers[threadIdx.x].shuffles++ & 1;
    fibers[threadIdx.x].offered[turn] = value;
    pause_as(AT_SHUFFLE);
    return fibers[threadIdx.x ^ distance].offered[turn];
}

int main(int, char** given) {
    void* memory = mmap(nullptr, atoll(given[2]), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_NORESERVE, atoi(given[1]), 0);
    if (memory == MAP_FAILED) fail("the memory file cannot be mapped");
    for (int thread = 0; thread < BLOCK; thread++) start(thread);
    static char line[1 << 14], name[64], hex[1 << 14];
    while (fgets(line, sizeof line, stdin)) {
        size_t address, nbytes;
        unsigned blocks, reversed;
        line[strlen(line) - 1] = 0;
        if (sscanf(line, "poison %zu %zu", &address, &nbytes) == 2) {
            __asan_poison_memory_region((void*)address, nbytes);
        } else if (!strncmp(line, "open ", 5)) {
            if (!dlopen(line + 5, RTLD_NOW | RTLD_GLOBAL)) fail(dlerror());
        } else if (sscanf(line, "launch %s %u %zu %u %s", name, &blocks, &nbytes, &reversed, hex)) {
            kernel = (decltype(kernel))dlsym(RTLD_DEFAULT, name);
            launch(blocks, nbytes, reversed, hex);
        } else {
            printf("%zu\n", (size_t)memory);
            fflush(stdout);
        }
    }
}
