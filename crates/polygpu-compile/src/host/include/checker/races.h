// Which accesses race.
//
// Each aligned word has a few slots, with the stamps of the accesses that a later one could race
// with. Two accesses race if they share a byte, are in no order, and one writes. These are excused:
//
// - A store that leaves the bytes as they were, as when threads set one flag. The compiler calls the
//   checker before the store, so such a store is a `suspect` until it has been made.
// - A plain read beside a compare-and-swap, an exchange, a minimum or the like. CUDA's own guide
//   starts its loops of `atomicCAS` with one. Beside a sum, it is a missing barrier. So it is after
//   a minimum or a maximum in shared memory that no such read came before.
// - A read of shared memory that another warp writes, if its value is thrown away. The upper lanes of
//   a warp's reduction read the next warp's cells like that. trials.h decides.
// - A plain store that resets a flag or a counter which the thread has read.
// - Atomics and `volatile` accesses among themselves, unless the `volatile` ones carry data.
//
// A `volatile` store is a `Flag` if a fence came before it. One with no fence may be a flag too, so
// it is taken for data only on further evidence:
//
// - No thread of the block has spun, and either two of them store different values, or the reader has
//   stored to another word of the same array. That is a sum or a reduction which counts on lockstep.
// - An atomic has followed it with no fence between, which makes it `Published`, and the reader's
//   block has done the same with another word. That is a result which lacks its `__threadfence()`.

namespace __polygpu {

constexpr unsigned slot_count = 7;

inline bool writes(Use use) { return use >= Use::Write; }
inline bool is_plain(Use use) { return use == Use::Read || use == Use::Write; }
inline bool is_unfenced(Use use) { return use == Use::VolatileWrite || use == Use::Published; }
inline bool is_atomic(Use use) { return use >= Use::Exchange; }
inline bool may_race(Use one, Use other) { return (writes(one) || writes(other)) && (one < Use::Flag || other < Use::Flag); }

// Of many readers or atomics, a word keeps those that are furthest apart, since no barrier can put
// them in order and leave the others out. A stamp's level says how far it is from those kept beside it.
constexpr Word other_block_level = 11 << level_shift;
POLYGPU_HOT Word level_from(Word stamp) {
    if (!is_of_own_block(stamp)) return other_block_level;
    return Word(31 - __builtin_clz(2 * rank_of(stamp ^ checker->stamp) + 1)) << level_shift;
}

// In a store's stamp, the level says that another thread had stored the same value.
constexpr Word repeats = 1 << level_shift;
inline bool is_repeated(Word stamp) { return (use_of(stamp) == Use::Write || is_unfenced(use_of(stamp))) && stamp & repeats; }

inline const Variable* variable_at(const char* address, size_t size) {
    const Variable* low = checker->check->variables;
    ptrdiff_t offset = address - (char*)&threadIdx;
    for (size_t count = checker->check->variable_count; count > 1; count -= count / 2)
        if (low[count / 2].offset <= offset) low += count / 2;
    bool is_within = checker->check->variable_count && Span{(char*)&threadIdx + low->offset, low->bytes}.holds(address, size);
    return is_within ? low : nullptr;
}

inline const Region* region_at(const void* address, size_t size, bool for_writing) {
    const Check& check = *checker->check;
    for (const Region* region = check.regions; region < check.regions + check.region_count; region++)
        if (Span{region->start, region->bytes}.holds(address, size) && (region->is_writable || !for_writing)) return region;
    return nullptr;
}

inline const void* array_at(const char* address) {
    if (checker->dynamic_shared.holds(address, 1)) return checker->dynamic_shared.start;
    return is_shared(address) ? (const void*)variable_at(address, 1) : region_at(address, 1, true);
}

inline bool is_other_word(const char* address, const char* word) { return address && size_t(address - word) >= 4; }

// Whether the `volatile` word that `reader` and `writer` have used carries data.
inline bool carries_data(Word reader, Word writer, const char* word) {
    if (!is_of_own_block(reader) || !is_of_own_block(writer))
        return use_of(writer) == Use::Published && is_other_word(checker->block.published, word);
    const auto& stored = thread_at(rank_of(reader)).unfenced;
    return !checker->block.has_spun && is_other_word(stored.address, word) &&
           stored.stamp >= checker->block.last_barrier && array_at(stored.address) == array_at(word);
}

// Whether the running thread, or a lane that it has met, is one of those that stored the same value.
inline bool has_repeated(const char* word) {
    // Which other blocks have done so is not kept.
    if (!is_shared(word) || own().repeated & bit_of(word)) return true;
    if (checker->warp_met < checker->block.last_barrier && !is_split(own_warp())) return false;
    for (unsigned lane = 0; lane < warpSize; lane++)
        if (thread_at(own_warp() * warpSize + lane).repeated & bit_of(word)) return true;
    return false;
}

// For an `earlier` access to the same bytes, which is in no order with the running thread's.
POLYGPU_APART bool races(Word earlier, Word access, const char* word) {
    Use theirs = use_of(earlier), ours = use_of(access);
    if (!writes(ours) && is_repeated(earlier) && has_repeated(word)) return false;
    if (ours == Use::Read || theirs == Use::Read) return ours != Use::Exchange && theirs != Use::Exchange;
    if (theirs == Use::Write) return true;
    if (ours == Use::Write) return is_unfenced(theirs) || !checker->block.uses_flags || !(knowledge().flags & bit_of(word));
    if (is_unfenced(ours) && is_unfenced(theirs)) return is_of_own_block(earlier) && !checker->block.has_spun;
    if (ours == Use::VolatileRead) return is_unfenced(theirs) && carries_data(access, earlier, word);
    return theirs == Use::VolatileRead && is_unfenced(ours) && carries_data(earlier, access, word);
}

inline bool is_of_other_warp(Word stamp) { return rank_of(stamp) / warpSize != own_warp(); }

// Adds `access` to the `count` slots of `word`. It gives a stamp that races with it, or zero.
POLYGPU_HOT Word note(Word* slots, unsigned& count, Word access, const char* word) {
    Use use = use_of(access);
    Word raced = 0, bytes = access & bytes_mask;
    bool is_needed = true, replaces = false;
    unsigned kept = 0;
    for (unsigned at = 0; at < count; at++) {
        Word slot = slots[at];
        Use other = use_of(slot);
        bool covers = !(bytes & ~slot);
        if (!((slot ^ access) >> use_shift) && !(slot & level_mask)) {
            // The same thread does the same to more bytes.
            access |= slot & bytes_mask, slot = 0, replaces = true;
        } else if (!(slot & bytes)) {
        } else if (precedes(slot)) {
            if (use == Use::Write || use == other || (use == Use::Published && other == Use::VolatileWrite))
                slot &= ~bytes, replaces = true;
            else if (use == Use::Read && other == Use::Write && covers && !((slot ^ access) >> rank_shift))
                is_needed = false;
        } else if (may_race(use, other) && races(slot, access, word)) {
            if (!raced || writes(other) || (!writes(use_of(raced)) && !is_of_other_warp(slot))) raced = slot;
            if (writes(use) && writes(other)) slot &= ~bytes, access |= repeats, replaces = true;
        } else if (use == other && covers && is_needed) {
            if (is_unfenced(use)) slot &= ~bytes, replaces = true;
            else if (level_from(slot) <= (slot & level_mask)) is_needed = false;
            else slot = (slot & ~level_mask) | level_from(slot);
        }
        if (slot & bytes_mask) slots[kept++] = slot;
    }
    // With no room, the access takes the place of one that came late.
    if (is_needed || replaces) slots[kept < slot_count ? kept++ : kept - 1] = access;
    count = kept;
    return raced;
}

// The place of the shared `word` in `table`, for the time since the last barrier. It may be free.
inline Contested& find_contested(Contested* table, const char* word, Word& key) {
    bool is_static = checker->static_shared.holds(word, 1);
    size_t offset = word - (is_static ? checker->static_shared : checker->dynamic_shared).start;
    key = hash(hash(offset / 4 * 2 + is_static) + checker->block.barriers) | 1;
    for (size_t at = key >> 32;; at++)
        if (Contested& it = table[at % Case::contested_capacity]; !it.key || it.key == key) return it;
}

// Leaves it to the trials whether the read of a race matters. False if it has no room.
inline bool defer(const Finding& race, unsigned writing_warp) {
    Case& suspected = checker->suspected;
    if (checker->trial) return true;
    if (suspected.contested_count == Case::contested_capacity / 2) return false;
    if (!suspected.contested_count) suspected.race = race, __builtin_memset(checker->contested, 0, sizeof checker->contested);
    Word key;
    Contested& place = find_contested(checker->contested, (const char*)race.address, key);
    if (place.key) return place.writing_warp == writing_warp;
    place = {key, writing_warp};
    suspected.contested_count++, suspected.key += key;
    return true;
}

inline void report_race(Word other, Use use, const void* address, const void* site) {
    Finding finding = describe(Kind::Race, site, address, 0);
    finding.other_rank = rank_of(other), finding.other_block = block_of(other);
    finding.use = use, finding.other_use = use_of(other);
    bool may_be_idle = writes(use) != writes(use_of(other)) && is_shared(address) && is_of_other_warp(other);
    if (!may_be_idle || !defer(finding, writes(use) ? own_warp() : rank_of(other) / warpSize)) report(finding);
}

POLYGPU_APART void judge_store() {
    auto& suspect = checker->suspect;
    for (unsigned rest = suspect.raced; rest; rest &= rest - 1) {
        unsigned at = __builtin_ctz(rest);
        if (suspect.address[at] != suspect.before[at])
            report_race(suspect.other, suspect.use, suspect.address + (at & ~3), suspect.site);
    }
    suspect.raced = 0;
}

// Call it where the thread's last store has been made, and before any other thread runs.
POLYGPU_HOT void judge_suspect() {
    if (__builtin_expect(checker->suspect.raced, 0)) judge_store();
}

// The running thread's `access` to `word` races with `other`.
POLYGPU_APART void note_race(Word other, Word access, char* word, const void* site) {
    Use use = use_of(access);
    unsigned bytes = other & access & bytes_mask;
    if (!writes(use) || is_atomic(use)) return report_race(other, use, word + __builtin_ctz(bytes), site);
    // The store has been judged, and has only changed its kind.
    if (use == Use::Published) return;
    if (writes(use_of(other)) && is_of_own_block(other))
        own().repeated |= bit_of(word), thread_at(rank_of(other)).repeated |= bit_of(word);
    auto& suspect = checker->suspect;
    if (!suspect.raced) suspect.address = word, suspect.other = other, suspect.use = use, suspect.site = site;
    size_t offset = word - suspect.address;
    if (offset >= sizeof suspect.before) return;
    for (unsigned rest = bytes; rest; rest &= rest - 1) suspect.before[offset + __builtin_ctz(rest)] = word[__builtin_ctz(rest)];
    suspect.raced |= bytes << offset;
}

}  // namespace __polygpu
