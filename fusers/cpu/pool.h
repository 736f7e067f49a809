/* A pool of threads that share out a range of work.

The caller works too, and waits only for pieces that a worker has begun, so a worker that cannot
get a core costs nothing. Each thread starts on its own share, which keeps data in the same cache
from one loop to the next, and then helps with the others'. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#define KF_MAX_THREADS 256
#define KF_SPIN_NANOSECONDS 100000

#if defined(__x86_64__)
#define kf_pause() __builtin_ia32_pause()
#elif defined(__aarch64__)
#define kf_pause() __asm__ volatile("yield")
#else
#define kf_pause() ((void)0)
#endif

typedef void (*kf_task)(void *context, int thread, Py_ssize_t start, Py_ssize_t stop);

static struct {
    struct { _Alignas(64) _Atomic Py_ssize_t next; Py_ssize_t stop; } shares[KF_MAX_THREADS];
    _Alignas(64) atomic_uint generation;
    atomic_int open, inside, asleep, taken;
    kf_task task;
    void *context;
    Py_ssize_t grain;
    int threads, started;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
} kf_pool = {.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

static int64_t kf_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void kf_work(int thread) {
    for (int turn = 0; turn < kf_pool.threads; turn++) {
        const int share = (thread + turn) % kf_pool.threads;
        const Py_ssize_t stop = kf_pool.shares[share].stop, grain = kf_pool.grain;
        Py_ssize_t start;
        while ((start = atomic_fetch_add(&kf_pool.shares[share].next, grain)) < stop)
            kf_pool.task(kf_pool.context, thread, start, start + grain < stop ? start + grain : stop);
    }
}

static void kf_await(unsigned seen) {
    const int64_t deadline = kf_nanoseconds() + KF_SPIN_NANOSECONDS;
    for (unsigned spins = 1; atomic_load(&kf_pool.generation) == seen; spins++) {
        kf_pause();
        if (spins % 64 || kf_nanoseconds() < deadline) continue;
        pthread_mutex_lock(&kf_pool.mutex);
        atomic_fetch_add(&kf_pool.asleep, 1);
        while (atomic_load(&kf_pool.generation) == seen)
            pthread_cond_wait(&kf_pool.wake, &kf_pool.mutex);
        atomic_fetch_sub(&kf_pool.asleep, 1);
        pthread_mutex_unlock(&kf_pool.mutex);
    }
}

static void *kf_worker(void *argument) {
    const int thread = (int)(intptr_t)argument;
    for (;;) {
        const unsigned seen = atomic_load(&kf_pool.generation);
        atomic_fetch_add(&kf_pool.inside, 1);
        if (atomic_load(&kf_pool.open) && thread < kf_pool.threads) kf_work(thread);
        atomic_fetch_sub(&kf_pool.inside, 1);
        kf_await(seen);
    }
    return NULL;
}

/* Threads do not survive a fork; the child starts its own. */
static void kf_forget_workers(void) {
    kf_pool.started = kf_pool.open = kf_pool.inside = kf_pool.asleep = kf_pool.taken = 0;
    pthread_mutex_init(&kf_pool.mutex, NULL);
    pthread_cond_init(&kf_pool.wake, NULL);
}

static void kf_init_pool(void) { pthread_atfork(NULL, NULL, kf_forget_workers); }

/* If a thread cannot be started, the others do its share. Signals stay with Python's threads. */
static void kf_start_workers(int workers) {
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_t worker;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 20);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    while (kf_pool.started < workers &&
           !pthread_create(&worker, &attributes, kf_worker, (void *)(intptr_t)(kf_pool.started + 1)))
        kf_pool.started++;
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Calls `task` on pieces of [0, total), each starting at a multiple of `grain`. */
static void kf_parallel(kf_task task, void *context, Py_ssize_t total, Py_ssize_t grain, int threads) {
    const Py_ssize_t pieces = (total + grain - 1) / grain;
    if (threads > pieces) threads = (int)pieces;
    if (threads < 2 || atomic_exchange(&kf_pool.taken, 1)) {
        task(context, 0, 0, total);
        return;
    }
    if (kf_pool.started < threads - 1) kf_start_workers(threads - 1);
    kf_pool.task = task;
    kf_pool.context = context;
    kf_pool.grain = grain;
    kf_pool.threads = threads;
    for (int thread = 0; thread < threads; thread++) {
        const Py_ssize_t stop = pieces * (thread + 1) / threads * grain;
        atomic_store(&kf_pool.shares[thread].next, pieces * thread / threads * grain);
        kf_pool.shares[thread].stop = stop < total ? stop : total;
    }
    atomic_store(&kf_pool.open, 1);
    atomic_fetch_add(&kf_pool.generation, 1);
    if (atomic_load(&kf_pool.asleep)) {
        pthread_mutex_lock(&kf_pool.mutex);
        pthread_cond_broadcast(&kf_pool.wake);
        pthread_mutex_unlock(&kf_pool.mutex);
    }
    kf_work(0);
    atomic_store(&kf_pool.open, 0);
    for (unsigned spins = 1; atomic_load(&kf_pool.inside); spins++) {
        kf_pause();
        if (spins > 2048) sched_yield();
    }
    atomic_store(&kf_pool.taken, 0);
}
