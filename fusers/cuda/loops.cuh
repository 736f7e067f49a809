// How threads share out a loop. The generated code before this file defines `Index`, and after it
// `Args` and one struct for each loop, whose `step<W>` does W neighbouring elements.
//
// A team is a power of two of the threads of one block, which together make one row of results.
// There are no atomics, so the order of a sum does not change from run to run.
#ifndef KEYFUSE_LOOPS_CUH
#define KEYFUSE_LOOPS_CUH

#define BLOCK 256
#define WARP 32

struct Axis { Index size, multiplier, shift; };

// Removes the fastest axis from a flat index, and returns the position along it.
INLINE Index split_off(Index& index, const Axis& axis) {
    Index whole = index;
    if (sizeof(Index) == 4) {
        index = (__umulhi((u4)whole, (u4)axis.multiplier) + (u4)whole) >> axis.shift;
    } else {
        index = whole / axis.size;
    }
    return whole - index * axis.size;
}

// One load or store instruction moves a whole Word.
template <int BYTES> struct alignas(BYTES) Word { u4 parts[BYTES / 4]; };
template <> struct Word<2> { u2 part; };
template <> struct Word<1> { u1 part; };

template <class T, int W> INLINE void load_packed(T (&values)[W], const char* from) {
    Word<sizeof values> word = *(const Word<sizeof values>*)from;
    memcpy(values, &word, sizeof values);
}

template <class T, int W> INLINE void store_packed(char* to, const T (&values)[W]) {
    Word<sizeof values> word;
    memcpy(&word, values, sizeof values);
    *(Word<sizeof values>*)to = word;
}

// The shared memory in which a team keeps what only its present row needs.
struct Row { char* memory; Index number; };

// Threads of a team whose numbers differ by a multiple of `columns` work on the same result.
struct Team {
    int size, member, columns;
    INLINE Team(int bits, int column_bits)
        : size(1 << bits), member(threadIdx.x & (size - 1)), columns(1 << column_bits) {}
};

template <class T> INLINE T exchanged(T value, int distance) {
    u4 words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (u4& word : words) word = __shfl_xor_sync(0xffffffffu, word, distance);
    memcpy(&value, words, sizeof(T));
    return value;
}

INLINE void* meeting_place() {
    __shared__ Word<16> place[BLOCK];
    return place;
}

// Every thread of the block must call this. A team's first `columns` members get its totals.
template <class F, class T> INLINE T team_total(T value, Team team) {
    for (int distance = team.columns; distance < WARP && distance < team.size; distance *= 2) {
        value = F::apply(value, exchanged(value, distance));
    }
    if (team.size > WARP) {
        T* shared = (T*)meeting_place();
        shared[threadIdx.x] = value;
        __syncthreads();
        for (int other = WARP; other < team.size && team.member < team.columns; other += WARP) {
            value = F::apply(value, shared[threadIdx.x + other]);
        }
        __syncthreads();
    }
    return value;
}

// A thread's W running totals, which are parts of one result or, `APART`, neighbouring results.
template <class F, class T, int W, bool APART> struct Total {
    T lanes[W];

    INLINE Total() {
#pragma unroll
        for (int k = 0; k < W; k++) lanes[k] = F::identity();
    }

    INLINE void add(int k, T value) { lanes[k] = F::apply(lanes[k], value); }

    INLINE void finish(Team team, bool active, char* base, Index place) {
#pragma unroll
        for (int left = APART ? 0 : W / 2; left; left /= 2) {
#pragma unroll
            for (int k = 0; k < left; k++) add(k, lanes[k + left]);
        }
#pragma unroll
        for (int k = 0; k < (APART ? W : 1); k++) {
            T total = team_total<F>(lanes[k], team);
            if (active && team.member < team.columns) ((T*)base)[place + k] = total;
        }
    }
};

template <class Loop, class A>
INLINE void sweep(Loop& loop, const A& a, Row row, Index begin, Index end, Index me, Index all) {
    constexpr int W = Loop::width;
    Index i = begin + me * W;
#pragma unroll 1
    for (; i + W <= end; i += all * W) loop.template step<W>(a, row, i);
    if constexpr (Loop::ragged) {
#pragma unroll 1
        for (; i < end; i++) loop.template step<1>(a, row, i);
    }
}

template <class Loop, class A> INLINE void map(const A& a) {
    Loop loop;
    sweep(loop, a, Row{}, 0, a.size, blockIdx.x * BLOCK + threadIdx.x, gridDim.x * BLOCK);
}

// Calls `work(item, active)` for a team's items. Idle teams come too, for the sake of barriers.
template <class A, class Work> INLINE void share_items(const A& a, Work work) {
    Index teams = BLOCK >> a.team_bits;
    for (Index first = blockIdx.x * teams; first < a.items; first += gridDim.x * teams) {
        Index item = first + (threadIdx.x >> a.team_bits);
        work(item < a.items ? item : 0, item < a.items);
    }
}

// Reduces the middle axis of (outer, reduced, inner) to (outer, spans, inner).
template <class Loop, class A> INLINE void fold(const A& a) {
    Team team(a.team_bits, a.column_bits);
    share_items(a, [&](Index item, bool active) {
        Index chunk = split_off(item, a.chunks), part = item;
        Index begin = split_off(item, a.spans) * a.span, start = item * a.reduced;
        Index end = a.reduced - begin > a.span ? begin + a.span : a.reduced;
        Index column = (chunk * team.columns + (team.member & (team.columns - 1))) * Loop::width;
        Loop loop;
        if constexpr (Loop::apart) {
            active = active && column < a.inner;
            Index r = begin + (team.member >> a.column_bits);
            for (; active && r < end; r += team.size >> a.column_bits) {
                loop.template step<Loop::width>(a, Row{}, (start + r) * a.inner + column);
            }
        } else if (active) {
            sweep(loop, a, Row{}, start + begin, start + end, team.member, team.size);
        }
        loop.finish(a, Row{}, team, active, part * a.inner + column);
    });
}

template <class Loop, class A>
INLINE void row_of(const A& a, Row row, Team team, bool active, Index length) {
    Loop loop;
    Index begin = row.number * length;
    if (active) sweep(loop, a, row, begin, begin + length, team.member, team.size);
    loop.finish(a, row, team, active, row.number);
    __syncthreads();
}

// Takes each row through several loops, of which later ones read what earlier ones wrote.
template <class... Loops, class A> INLINE void rows(const A& a, char* memory) {
    Team team(a.team_bits, 0);
    memory += (threadIdx.x >> a.team_bits) * a.team_bytes;
    share_items(a, [&](Index item, bool active) {
        (row_of<Loops>(a, Row{memory, item}, team, active, Loops::length(a)), ...);
    });
}

#endif
