// Where the stamps of each word are kept.
//
// A word of shared memory has a `Cell` with all its slots. A word of global memory has one slot, so
// that the shadow takes twice the memory that a launch uses and can write. The rest of its slots are
// in a table of fixed size, where another word may take their place. That can hide a race, but
// cannot make one up.
//
// Each kind of memory has a quick way for the usual access, which gives false if it does not apply.

namespace __polygpu {

// Calls `visit` with each word of an access, and a bit for each byte of it that the access touches.
template <class Visit> POLYGPU_HOT void each_word(const void* address, size_t size, Visit visit) {
    for (size_t at = (size_t)address, end = at + size; at < end; at = (at | 3) + 1) {
        size_t word = at & ~size_t(3);
        visit((char*)word, (end - word < 4 ? (1u << end % 4) - 1 : 15) & (15u << at % 4));
    }
}

// The bytes that an aligned access touches of each of its words.
POLYGPU_HOT unsigned bytes_of(const void* address, size_t size) { return size < 4 ? ((1u << size) - 1) << (size_t)address % 4 : 15; }
POLYGPU_HOT bool is_aligned(const void* address, size_t size) {
    return size == 1 || !(((size_t)address | size) % (size == 2 ? 2 : 4));
}

struct Cell {
    // The `Checker::serial` of its block, the count of its slots, and a bit for each byte that is written.
    Word state;
    // If the count is zero, they are a plain store, a plain read, and the read that is furthest from
    // that one. Any of those may be zero.
    Word slots[slot_count];

    unsigned slots_in_use() const { return state >> 4 & 15 ? state >> 4 & 15 : 3; }
    bool is_current() const { return state >> 8 == checker->serial; }
};

static_assert(sizeof(Cell) == POLYGPU_CELL_BYTES);

inline Cell& cell_of(const char* word) {
    bool is_static = checker->static_shared.holds(word, 1);
    size_t offset = word - (is_static ? checker->static_shared : checker->dynamic_shared).start;
    return (is_static ? checker->static_cells : checker->dynamic_cells)[offset / 4];
}

template <bool Writes> POLYGPU_HOT bool use_shared_quickly(Cell* cells, size_t offset, size_t size) {
    if (!is_aligned((void*)offset, size) || (Writes && size < 4)) return false;
    Word stamp = stamp_for(Writes ? Use::Write : Use::Read, bytes_of((void*)offset, size));
#pragma GCC unroll 1
    for (Cell *cell = cells + offset / 4, *end = cell + (size + 3) / 4; cell < end; cell++) {
        auto& [write, read, far] = *(Word(*)[3])cell->slots;
        if (__builtin_expect(cell->state != checker->usual_state, 0)) return false;
        if (__builtin_expect(!is_settled(write) && !is_own(write), 0)) return false;
        if (Writes) {
            if (!(is_settled(read) || is_own(read)) || !is_settled(far)) return false;
            write = stamp, read = far = 0;
        } else if (is_settled(read)) {
            read = stamp;
        } else if ((read ^ stamp) & bytes_mask) {
            return false;
        } else if (Word distance = (read ^ stamp) & rank_mask; distance > ((read ^ far) & rank_mask) || (distance && is_settled(far))) {
            far = stamp;
        }
    }
    return true;
}

POLYGPU_HOT void note_shared(Cell& cell, char* word, Word access, const void* site) {
    Word* slots = cell.slots;
    unsigned count = 0;
    for (unsigned at = 0, end = cell.slots_in_use(); at < end; at++)
        if (slots[at] >= checker->block.last_barrier) slots[count++] = slots[at];
    Word raced = note(slots, count, access, word);

    Word usual[3] = {};
    bool is_usual = !is_split(own_warp());
    for (unsigned at = 0; at < count && is_usual; at++) {
        Use use = use_of(slots[at]);
        Word& place = usual[use == Use::Write ? 0 : usual[1] ? 2 : 1];
        is_usual = is_plain(use) && !place;
        place = slots[at];
    }
    if (is_usual) __builtin_memcpy(slots, usual, sizeof usual), count = 0;
    cell.state = checker->serial << 8 | count << 4 | ((cell.state | (writes(use_of(access)) ? access : 0)) & bytes_mask);
    if (raced) note_race(raced, access, word, site);
}

// The slots of a word of global memory, after its first.
struct Overflow {
    // The address of the first slot. It is odd while a thread uses the record.
    size_t key;
    Word count, slots[slot_count - 1];

    // Gives the key.
    size_t lock() {
        for (;; libc::sched_yield())
            if (size_t seen = load(key); !(seen & 1) && replace(key, seen, seen | 1)) return seen;
    }
};

static_assert(sizeof(Overflow) == POLYGPU_OVERFLOW_BYTES);

inline Overflow& overflow_of(const char* word) {
    size_t index = (size_t)word / 4;
    return checker->check->overflows[(index + (hash(index / POLYGPU_OVERFLOWS) >> 40)) % POLYGPU_OVERFLOWS];
}

POLYGPU_HOT Word*& chunk_of(Word** chunks, const void* address) { return chunks[(size_t)address / POLYGPU_CHUNK_BYTES]; }
POLYGPU_HOT size_t place_in_chunk(const void* address) { return (size_t)address % POLYGPU_CHUNK_BYTES / 4; }

// Neighbouring threads often use the bytes or the halves of one word. Their stamps share a slot, which
// has the rank that belongs to the word's first byte, and a level that tells the size of an element.
constexpr Word packed_level = other_block_level + (1 << level_shift);
POLYGPU_HOT bool is_packed(Word slot) { return (slot & level_mask) >= packed_level; }

POLYGPU_HOT Word pack(Word access, const void* address, size_t size) {
    if (size >= 4) return access;
    Word place = (size_t)address % 4 / size << rank_shift;
    return (access & rank_mask) >= place ? access - place + packed_level + ((size - 1) << level_shift) : access;
}

// Gives how many `slots` the stamps of `first` take.
inline unsigned unpack(Word first, Word* slots) {
    if (!is_packed(first)) return (*slots = first & ~has_more) != 0;
    unsigned count = 0, size = 1 + (((first & level_mask) - packed_level) >> level_shift);
    for (Word at = 0; at < 4; at += size)
        if (Word bytes = first & bytes_of((void*)at, size))
            slots[count++] = (first & ~(level_mask | bytes_mask)) + (at / size << rank_shift) + bytes;
    return count;
}

// Whether a word whose first slot is `first` has no need of `access`, which is no plain store.
POLYGPU_HOT bool is_redundant(Word first, Word access) {
    if (access & bytes_mask & ~first || is_packed(first)) return false;
    if (!((first ^ access) >> rank_shift) && use_of(first) == Use::Write) return use_of(access) == Use::Read;
    return use_of(first) == Use::Read && use_of(access) == Use::Read && level_from(first) <= (first & level_mask) &&
           !checker->block.follows_others && !(is_of_own_block(first) && (is_settled(first) || is_split(own_warp())));
}

template <bool Writes> POLYGPU_HOT bool use_global_quickly(Word** chunks, const void* address, size_t size) {
    if (!size) return true;
    Word* chunk = load(chunk_of(chunks, address));
    size_t place = place_in_chunk(address), words = (size + 3) / 4;
    if (!chunk || !is_aligned(address, size) || place + words > POLYGPU_CHUNK_BYTES / 4) return false;
    Word access = stamp_for(Writes ? Use::Write : Use::Read, bytes_of(address, size));
#pragma GCC unroll 1
    for (Word *slot = chunk + place, *end = slot + words; slot < end; slot++) {
        Word first = load(*slot), next = pack(access, address, size);
        if (size < 4 && !((first ^ next) & ~bytes_mask)) {
            next |= first;
        } else if (first) {
            if (!Writes && is_redundant(first, access)) continue;
            bool is_replaced = is_of_own_block(first) && !is_packed(first) && (is_own(first) || is_settled(first)) &&
                               !(first & (has_more | (bytes_mask & ~access))) && (Writes || use_of(first) == Use::Read);
            if (!is_replaced) return false;
        }
        // The exchange takes a third of a small kernel's time. Without it, two blocks that come to
        // a word within nanoseconds can miss each other, which in a large grid they hardly do.
        if (checker->is_large) store(*slot, next);
        else if (!replace(*slot, first, next)) return false;
    }
    return true;
}

// A thread notes its store before it makes it. Whoever compares values has to wait for that.
inline void await_store(Word stamp, const char* word) {
    for (const Grid::Member* it = load(checker->check->grid->members); it; it = it->next) {
        const Checker& other = *it->checker;
        while (load(other.grid) == checker->grid && stamp - load(other.block.start) < checker->block_span &&
               load(other.storing) < word + 4 && word < load(other.storing_end))
            give_up_if_failed(), libc::sched_yield();
    }
}

POLYGPU_APART void note_global(Word** chunks, char* word, Word access, const void* site) {
    Word& first = made(chunk_of(chunks, word), POLYGPU_CHUNK_BYTES / 4)[place_in_chunk(word)];
    Overflow& overflow = overflow_of(word);
    for (Word awaited = 0;;) {
        Word seen = load(first);
        if (use_of(access) == Use::Read && is_redundant(seen, access)) return;
        bool is_locked = seen & has_more;
        size_t key = is_locked ? overflow.lock() : 0;
        Word slots[slot_count] = {};
        unsigned count = unpack(seen, slots);
        if (key == (size_t)&first)
            for (; count <= overflow.count; count++) slots[count] = overflow.slots[count - 1];

        Word raced = note(slots, count, access, word);
        bool must_wait = raced && raced != awaited && writes(use_of(access)) && writes(use_of(raced)) &&
                         !is_of_own_block(raced) && !is_repeated(raced);
        if (count > 1 && !is_locked) key = overflow.lock(), is_locked = true;
        Word next = slots[0] | (count > 1 ? has_more : 0);
        bool is_noted = !must_wait && (next == seen ? load(first) == seen : replace(first, seen, next));
        if (is_noted && count > 1) {
            key = (size_t)&first, overflow.count = count - 1;
            __builtin_memcpy(overflow.slots, slots + 1, sizeof overflow.slots);
        }
        if (is_locked) store(overflow.key, key);

        if (is_noted) return raced ? note_race(raced, access, word, site) : void();
        if (must_wait) await_store(awaited = raced, word);
    }
}

}  // namespace __polygpu
