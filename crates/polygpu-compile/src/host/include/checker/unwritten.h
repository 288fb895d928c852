// Reads of memory that nothing has written.
//
// Such a read is no bug if its value is thrown away, as in the lanes of a reduction that have no
// input. So it is only a `Suspicion`, which trials.h decides. For that, a block keeps a journal of what
// it does to global memory.
//
// Unwritten memory holds poison. Shared and device memory also have a bit for each byte. A thread's
// own variables have none, so their poison is a rarer value, and a trial does not count on it.

namespace __polygpu {

constexpr unsigned char poison = 0xff, local_poison = 0xfd;

// A run of a block in which unwritten memory holds another `value`.
struct Trial {
    const Case* tried;
    bool has_value;
    unsigned char value;
    // Only the reads at this site get it. If it is null, all do.
    const void* site;

    // The reads that race get it, and unwritten memory does not.
    bool is_for_races;

    bool changes(const void* at) const { return has_value && !is_for_races && (!site || site == at); }
};

// The block cannot be run again, or its trial has gone another way.
inline void note_unrepeatable() {
    if (checker->trial) abandon();
    checker->suspected.is_repeatable = false;
}

POLYGPU_HOT Event* add_event(Event::Type type, const void* address, size_t bytes, Word before) {
    if (__builtin_expect(checker->journal_end == checker->journal + Checker::journal_capacity, 0))
        return note_unrepeatable(), nullptr;
    Event* event = checker->journal_end++;
    event->type = type, event->bytes = bytes, event->address = (char*)address, event->before = before;
    return event;
}

POLYGPU_HOT void journal_store(const void* address, size_t size) {
    for (size_t done = 0; done < size; done += sizeof(Word)) {
        size_t bytes = size - done < sizeof(Word) ? size - done : sizeof(Word);
        Word before = 0;
        __builtin_memcpy(&before, (char*)address + done, bytes);
        if (!add_event(Event::Store, (char*)address + done, bytes, before)) return;
    }
}

// The variable that `address` is in, or else the nearest. Running past an end is the likelier.
inline Finding::Local local_near(const void* address) {
    Finding::Local nearest = {};
    size_t least = 4096;
    for (unsigned at = 0; at < own().local_count && at < Checker::local_capacity; at++) {
        const Finding::Local& local = checker->locals[checker->rank][(own().local_count - 1 - at) % Checker::local_capacity];
        ptrdiff_t offset = (const char*)address - local.start;
        size_t distance = offset < 0 ? -16 * offset : size_t(offset) < local.bytes ? 0 : offset - local.bytes + 1;
        if (distance < least) least = distance, nearest = local;
    }
    return nearest;
}

POLYGPU_APART void suspect_read(const void* address, size_t size, bool is_whole, const void* site) {
    Case& suspected = checker->suspected;
    suspected.key += hash((size_t)site) | 1;
    Suspicion* known = suspected.suspicions;
    while (known < suspected.suspicions + suspected.count && known->finding.return_address != site) known++;
    if (known == suspected.suspicions + Case::capacity) return;
    if (known == suspected.suspicions + suspected.count) suspected.count++;
    else if (known->is_whole || !is_whole) return;
    *known = {describe(Kind::Unwritten, site, address, size), is_whole, !is_on_stack(address) && !is_shared(address)};
    if (is_on_stack(address)) known->finding.local = local_near(address);
}

// Suspects a read of the bytes that are `unwritten`, and gives them to `found`.
template <class Test, class Found>
POLYGPU_HOT void suspect_bytes(const void* address, size_t size, const void* site, Test unwritten, Found found) {
    char *first = nullptr, *end = (char*)address + size;
    size_t count = 0;
    for (char* at = (char*)address; at < end; at++) {
        char* start = at;
        while (at < end && unwritten(at)) at++;
        if (at == start) continue;
        first = first ? first : start, count += at - start;
        found(start, size_t(at - start));
    }
    if (count && !checker->trial) suspect_read(first, count, count == size, site);
}

inline void give_trial_value(char* start, size_t bytes, const void* site) {
    if (checker->trial && checker->trial->changes(site)) __builtin_memset(start, checker->trial->value, bytes);
}

POLYGPU_HOT void take_back_value() {
    auto& lent = checker->lent;
    if (__builtin_expect(lent.bytes, 0)) __builtin_memcpy(lent.address, lent.before, lent.bytes), lent.bytes = 0;
}

// In a trial for races, gives a read that races another value, until the thread next uses shared memory.
inline void lend_value(char* address, size_t size) {
    auto& lent = checker->lent;
    each_word(address, size, [&](char* word, unsigned) {
        Word key;
        const Contested& contested = find_contested(checker->trial->tried->contested, word, key);
        if (!contested.key || contested.writing_warp == own_warp()) return;
        if (!lent.bytes) {
            size_t rest = address + size - (lent.address = word > address ? word : address);
            __builtin_memcpy(lent.before, lent.address, lent.bytes = rest < sizeof lent.before ? rest : sizeof lent.before);
        }
        for (char* at = word; at < word + 4; at++)
            if (Span{lent.address, lent.bytes}.holds(at, 1)) *at = checker->trial->value;
    });
}

// A function's result may be stored before the checker is told, so the value has a say too.
POLYGPU_APART void read_unwritten_shared(const void* address, size_t size, const void* site) {
    auto unwritten = [](const char* at) {
        return (unsigned char)*at == poison && !(cell_of(at).state >> (size_t)at % 4 & 1);
    };
    suspect_bytes(address, size, site, unwritten, [=](char* start, size_t bytes) { give_trial_value(start, bytes, site); });
}

POLYGPU_APART void read_unwritten_local(const void* address, size_t size, const void* site) {
    // A single byte of a wider value has the poison's value too often.
    auto unwritten = [=](const char* at) {
        const char* twin = size % 2 ? at : (const char*)address + ((at - (const char*)address) ^ 1);
        return (unsigned char)*at == local_poison && (unsigned char)*twin == local_poison;
    };
    suspect_bytes(address, size, site, unwritten, [=](char* start, size_t bytes) {
        if (checker->trial && checker->trial->site) give_trial_value(start, bytes, site);
    });
}

POLYGPU_HOT void read_local(const void* address, size_t size, const void* site) {
    bool may_be = false;
    for (size_t at = 0; at < size; at += 2) may_be |= ((const unsigned char*)address)[at] == local_poison;
    if (__builtin_expect(may_be, 0)) read_unwritten_local(address, size, site);
}

void Checked::declare(const volatile void* start, size_t bytes, const char* name, bool is_unwritten) {
    Finding::Local* locals = checker->locals[checker->rank];
    unsigned& count = own().local_count;
    unsigned place = 0;
    while (place < count && place < Checker::local_capacity && locals[place].start != start) place++;
    if (place == count || place == Checker::local_capacity) place = count++ % Checker::local_capacity;
    locals[place] = {name, (const char*)start, bytes};
    bool has_value = checker->trial && checker->trial->changes(nullptr);
    if (is_unwritten) __builtin_memset((void*)start, has_value ? checker->trial->value : local_poison, bytes);
}

inline bool is_marked(const Region& region, const char* byte) {
    return byte >= region.fresh_end || __atomic_load_n(region.written + (size_t)byte / 8, __ATOMIC_RELAXED) >> (size_t)byte % 8 & 1;
}

// Whether it is known at a glance that all of the access is written.
POLYGPU_HOT bool is_written(const Region& region, const void* address, size_t size) {
    size_t at = (size_t)address;
    if (address >= region.fresh_end) return true;
    if (size <= 8 - at % 8) return !(~load(region.written[at / 8]) >> at % 8 & ((1 << size) - 1));
    // The table has a spare byte.
    return size == 16 && at % 8 == 0 && (load(region.written[at / 8]) & load(region.written[at / 8 + 1])) == 0xff;
}

POLYGPU_APART void mark_written(const Region& region, const void* address, size_t size) {
    size_t end = (size_t)address + size < (size_t)region.fresh_end ? (size_t)address + size : (size_t)region.fresh_end;
    for (size_t at = (size_t)address; at < end; at = (at | 7) + 1) {
        unsigned bits = (end - (at & ~size_t(7)) < 8 ? (1u << end % 8) - 1 : 0xff) & (0xffu << at % 8);
        __atomic_fetch_or(region.written + at / 8, bits, __ATOMIC_SEQ_CST);
    }
}

// The program may write a buffer through its address, unseen. That shows as bytes around `address`
// that are neither marked nor poison.
inline bool is_written_unseen(const Region& region, const void* address) {
    constexpr size_t around = 64;
    const char* start = (const char*)((size_t)address & ~(around - 1));
    for (const char* at = start; at < start + around; at++)
        if (Span{region.start, region.bytes}.holds(at, 1) && load(*(const unsigned char*)at) != poison && !is_marked(region, at)) return true;
    return false;
}

// Whether no byte of the access is written.
inline bool is_unwritten(const Region& region, const void* address, size_t size) {
    for (const char* at = (const char*)address; at < (const char*)address + size; at++)
        if (is_marked(region, at) || (unsigned char)*at != poison) return false;
    return !is_written_unseen(region, address);
}

POLYGPU_APART void read_unwritten_global(const Region& region, const void* address, size_t size, const void* site) {
    if (is_written_unseen(region, address)) return mark_written(region, address, size);
    auto unwritten = [&](const char* at) { return load(*(const unsigned char*)at) == poison && !is_marked(region, at); };
    suspect_bytes(address, size, site, unwritten, [=](char* start, size_t bytes) {
        for (size_t done = 0; done < bytes; done += sizeof(Word))
            add_event(Event::Unwritten, start + done, bytes - done < sizeof(Word) ? bytes - done : sizeof(Word), (size_t)site);
    });
}

// An `extern __shared__` array has become a reference, which is no shared memory itself.
inline bool is_real(const Variable& variable) {
    char* start = (char*)&threadIdx + variable.offset;
    return variable.is_shared && !(variable.bytes == sizeof(void*) && *(char**)start == checker->dynamic_shared.start);
}

// Static shared memory is all poison between blocks.
inline void poison_variables(const Variable* first, const Variable* end) {
    for (; first < end; first++)
        if (is_real(*first)) __builtin_memset((char*)&threadIdx + first->offset, poison, first->bytes);
}

}  // namespace __polygpu
